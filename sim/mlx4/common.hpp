// The model's limits, the names of its rules, and how its firmware refuses a command.
#pragma once

#include "drivers/mlx4/hw/bar.hpp"
#include "sim/connectx/refusal.hpp"
#include "sim/connectx/rules.hpp"
#include "sim/pci/chip.hpp"

namespace ibdk::sim::mlx4 {

namespace hw = ibdk::mlx4::hw;

using mellanox::CommandRefused;
using mellanox::refuse;
using mellanox::refuse_as_violation;
using mellanox::require;
using mellanox::Status;

namespace rule {
using namespace mellanox::rule;
inline constexpr std::string_view adapter_not_owned = "adapter-not-owned";
inline constexpr std::string_view reset_without_semaphore = "reset-without-semaphore";
inline constexpr std::string_view icm_not_mapped = "icm-not-mapped";
inline constexpr std::string_view icm_in_use = "icm-in-use";
inline constexpr std::string_view icm_malformed = "icm-malformed";
inline constexpr std::string_view mtt_not_present = "mtt-not-present";
inline constexpr std::string_view wqe_not_stamped = "wqe-not-stamped";
inline constexpr std::string_view port_not_initialized = "port-not-initialized";
}  // namespace rule

/// As a ConnectX-3 with firmware 2.11.500 reports them, unless marked.
namespace limits {
inline constexpr unsigned log_reserved_qps = 6;
inline constexpr unsigned log_reserved_srqs = 6;
inline constexpr unsigned log_reserved_cqs = 7;
inline constexpr unsigned log_reserved_mpts = 8;
inline constexpr unsigned log_reserved_mtts = 5;
inline constexpr unsigned reserved_uars = 7;
inline constexpr unsigned reserved_eqs = 4 * reserved_uars;
inline constexpr unsigned log_eqs = 5;
inline constexpr unsigned log_wq_size = 14;
inline constexpr unsigned log_cq_size = 22;
inline constexpr unsigned log_rd_atomic = 4;  // lib/transport's
inline constexpr unsigned send_wqe_size = 1008;
inline constexpr unsigned receive_wqe_size = 512;
inline constexpr unsigned log_blueflame_size = 9;
inline constexpr std::uint32_t reserved_lkey = 0x8000;
inline constexpr unsigned uars = 1024;  // of the smallest BAR 2
inline constexpr unsigned firmware_pages = 97;
inline constexpr unsigned msix_vectors = 8;  // more than there are EQs for a driver
}  // namespace limits

/// Bytes of ICM for one object.
namespace entry_size {
inline constexpr unsigned qpc = 256, altc = 64, auxc = 1, rdmarc = 32;
inline constexpr unsigned srqc = 128, cqc = 128, eqc = 128;
inline constexpr unsigned cmpt = 64, dmpt = 64, mtt = 8;
}  // namespace entry_size

}  // namespace ibdk::sim::mlx4
