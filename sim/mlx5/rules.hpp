// The names under which the model reports what would break or hang an adapter. The rules of the
// bus, which all chips share, are in sim/pci.
#pragma once

#include "sim/connectx/rules.hpp"

namespace ibdk::sim::mlx5::rule {

using namespace mellanox::rule;

inline constexpr std::string_view command_while_initializing = "command-while-initializing";
inline constexpr std::string_view command_queue_unset = "command-queue-unset";
inline constexpr std::string_view command_not_owned = "command-not-owned";
inline constexpr std::string_view firmware_page_invalid = "firmware-page-invalid";
inline constexpr std::string_view firmware_page_modified = "firmware-page-modified";
inline constexpr std::string_view firmware_pages_abandoned = "firmware-pages-abandoned";
inline constexpr std::string_view uar_not_allocated = "uar-not-allocated";
inline constexpr std::string_view doorbell_before_record = "doorbell-before-record";
inline constexpr std::string_view doorbell_mismatch = "doorbell-mismatch";
inline constexpr std::string_view blueflame_same_half = "blueflame-same-half";
inline constexpr std::string_view send_queue_overrun = "send-queue-overrun";
inline constexpr std::string_view wqe_signature = "wqe-signature";
inline constexpr std::string_view umr_unfenced = "umr-unfenced";
inline constexpr std::string_view mtt_misaligned = "mtt-misaligned";
inline constexpr std::string_view smp_without_smi = "smp-without-smi";

}  // namespace ibdk::sim::mlx5::rule
