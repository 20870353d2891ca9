// The names under which the model reports what would break or hang an adapter. The rules of the
// bus, which all chips share, are in sim/pci.
#pragma once

#include <string_view>

namespace ibdk::sim::mlx5::rule {

inline constexpr std::string_view bad_register = "bad-register";
inline constexpr std::string_view command_while_initializing = "command-while-initializing";
inline constexpr std::string_view command_queue_unset = "command-queue-unset";
inline constexpr std::string_view command_not_owned = "command-not-owned";
inline constexpr std::string_view command_slot_busy = "command-slot-busy";
inline constexpr std::string_view command_malformed = "command-malformed";
inline constexpr std::string_view command_out_of_order = "command-out-of-order";
inline constexpr std::string_view firmware_pages_withheld = "firmware-pages-withheld";
inline constexpr std::string_view firmware_page_invalid = "firmware-page-invalid";
inline constexpr std::string_view firmware_page_modified = "firmware-page-modified";
inline constexpr std::string_view firmware_pages_abandoned = "firmware-pages-abandoned";
inline constexpr std::string_view object_in_use = "object-in-use";
inline constexpr std::string_view teardown_with_live_queues = "teardown-with-live-queues";
inline constexpr std::string_view ring_not_initialized = "ring-not-initialized";
inline constexpr std::string_view eq_overrun = "eq-overrun";
inline constexpr std::string_view consumer_index_ahead = "consumer-index-ahead";
inline constexpr std::string_view uar_not_allocated = "uar-not-allocated";
inline constexpr std::string_view doorbell_unknown_queue = "doorbell-unknown-queue";
inline constexpr std::string_view doorbell_before_record = "doorbell-before-record";
inline constexpr std::string_view doorbell_mismatch = "doorbell-mismatch";
inline constexpr std::string_view blueflame_malformed = "blueflame-malformed";
inline constexpr std::string_view blueflame_mismatch = "blueflame-mismatch";
inline constexpr std::string_view blueflame_same_half = "blueflame-same-half";
inline constexpr std::string_view send_queue_overrun = "send-queue-overrun";
inline constexpr std::string_view receive_queue_overrun = "receive-queue-overrun";
inline constexpr std::string_view srq_bad_link = "srq-bad-link";
inline constexpr std::string_view wqe_malformed = "wqe-malformed";
inline constexpr std::string_view wqe_signature = "wqe-signature";
inline constexpr std::string_view umr_unfenced = "umr-unfenced";
inline constexpr std::string_view mtt_misaligned = "mtt-misaligned";
inline constexpr std::string_view smp_without_smi = "smp-without-smi";

}  // namespace ibdk::sim::mlx5::rule
