// Layouts that Linux and rdma-core use and our driver does not. The others are the driver's own,
// in drivers/mlx5/hw. Source: Linux's include/linux/mlx5, and rdma-core's mlx5dv.h.
#pragma once

#include "drivers/mlx5/hw/bar.hpp"
#include "drivers/mlx5/hw/capabilities.hpp"
#include "drivers/mlx5/hw/commands.hpp"
#include "drivers/mlx5/hw/registers.hpp"
#include "drivers/mlx5/hw/wqe.hpp"

namespace ibdk::sim::mlx5 {

namespace hw = ibdk::mlx5::hw;

inline constexpr hw::InitSegment::Field64<0x1000> internal_timer{};
/// Memory windows.
inline constexpr hw::HcaCap::Flag<0x44, 14> cap_imaicl{};
inline constexpr hw::UmrSegment::Flag<0x00, 27> umr_check_qpn{};

/// Written to uar::cq_doorbell.
struct CqDoorbell : wire::BigEndianLayout<CqDoorbell, 8> {
    static constexpr Field<0x0, 29, 28, std::uint8_t> sequence{};
    static constexpr Flag<0x0, 24> solicited_only{};
    static constexpr Field<0x0, 23, 0> consumer_index{};
    static constexpr Field<0x4, 23, 0> cqn{};
};

/// Pages follow.
struct ModifyCqIn : wire::BigEndianLayout<ModifyCqIn, 0x110> {
    static constexpr std::uint16_t resize = 1;  // op_mod

    static constexpr Nested<0x10, hw::CqContext> context{};
};

/// A translation entry of an indirect key: a range of another key.
struct Klm : wire::BigEndianLayout<Klm, 16> {
    static constexpr Field<0x0, 31, 0> byte_count{};
    static constexpr Field<0x4, 31, 0> key{};
    static constexpr Field64<0x8> address{};
};

}  // namespace ibdk::sim::mlx5
