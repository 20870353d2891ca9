// The model's capacities. Most are those that a ConnectX-5 reports.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ibdk::sim::mlx5::limits {

inline constexpr unsigned log_bar_size = 25;
inline constexpr unsigned msix_vectors = 64;
/// The pages before it hold the initialization segment and the MSI-X table.
inline constexpr std::uint32_t first_uar = 16;
inline constexpr unsigned log_blueflame_size = 9;

// How many objects.
inline constexpr unsigned log_eqs = 7;
inline constexpr unsigned log_cqs = 24;
inline constexpr unsigned log_qps = 18;
inline constexpr unsigned log_srqs = 23;
inline constexpr unsigned log_mkeys = 24;
inline constexpr unsigned log_pds = 24;
inline constexpr unsigned log_xrcds = 24;
inline constexpr unsigned log_multicast_groups = 21;
inline constexpr unsigned qps_per_group = 240;

// How large.
inline constexpr unsigned log_eq_size = 22;
inline constexpr unsigned log_cq_size = 22;
inline constexpr unsigned log_wq_size = 15;
inline constexpr std::size_t send_wqe_size = 1024;
inline constexpr std::size_t receive_wqe_size = 512;
inline constexpr unsigned log_message_size = 30;
inline constexpr unsigned log_rd_atomic = 4;
inline constexpr unsigned log_klm_list_size = 16;
inline constexpr unsigned key_indirections = 4;

}  // namespace ibdk::sim::mlx5::limits
