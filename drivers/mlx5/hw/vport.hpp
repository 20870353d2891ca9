// The commands that describe a port when firmware has ib_virt. Source: hca_vport_context,
// query_hca_vport_* and query_vport_counter in Linux's mlx5_ifc.h.
#pragma once

#include <ibdk/types.hpp>

#include "lib/wire/layout.hpp"

namespace ibdk::mlx5::hw {

struct VportContext : wire::BigEndianLayout<VportContext, 0x200> {
    static constexpr Field<0x00, 31, 0> field_select{};
    static constexpr Flag<0x20, 30> has_smi{};
    static constexpr Flag<0x20, 28> grh_required{};
    static constexpr Field<0x20, 15, 12, std::uint8_t> port_physical_state{};
    static constexpr Field<0x20, 11, 8, std::uint8_t> vport_state_policy{};
    static constexpr Field<0x20, 7, 4, std::uint8_t> port_state{};
    static constexpr Field<0x20, 3, 0, std::uint8_t> vport_state{};
    static constexpr Field64<0x28, Guid> system_image_guid{};
    static constexpr Field64<0x30, Guid> port_guid{};
    static constexpr Field64<0x38, Guid> node_guid{};
    static constexpr Field<0x40, 31, 0> cap_mask1{};
    static constexpr Field<0x44, 31, 0> cap_mask1_field_select{};
    static constexpr Field<0x48, 31, 0> cap_mask2{};
    static constexpr Field<0x60, 31, 16, Lid> lid{};
    static constexpr Field<0x60, 11, 8, std::uint8_t> init_type_reply{};
    static constexpr Field<0x60, 7, 5, std::uint8_t> lmc{};
    static constexpr Field<0x60, 4, 0, std::uint8_t> subnet_timeout{};
    static constexpr Field<0x64, 31, 16, Lid> sm_lid{};
    static constexpr Field<0x64, 15, 12, std::uint8_t> sm_sl{};
    static constexpr Field<0x68, 31, 16, std::uint16_t> qkey_violation_counter{};
    static constexpr Field<0x68, 15, 0, std::uint16_t> pkey_violation_counter{};
};

/// The input of QUERY_HCA_VPORT_CONTEXT, _PKEY and _GID.
struct VportIn : wire::BigEndianLayout<VportIn, 0x10> {
    static constexpr std::uint16_t whole_table = 0xffff;

    static constexpr Field<0x8, 19, 16, std::uint8_t> port_num{};  // 0 with only one port
    static constexpr Field<0xc, 15, 0, std::uint16_t> index{};
};

/// The output of QUERY_HCA_VPORT_CONTEXT and the input of MODIFY_HCA_VPORT_CONTEXT.
struct VportMessage : wire::BigEndianLayout<VportMessage, 0x210> {
    static constexpr Field<0x08, 19, 16, std::uint8_t> port_num{};
    static constexpr Nested<0x10, VportContext> context{};
};

/// These follow the header of QUERY_HCA_VPORT_PKEY's output.
struct VportPkey : wire::BigEndianLayout<VportPkey, 4> {
    static constexpr Field<0, 15, 0, Pkey> pkey{};
};

/// GIDs follow.
struct VportGidOut : wire::BigEndianLayout<VportGidOut, 0x10> {
    static constexpr Field<0xc, 31, 16, std::uint16_t> gids_num{};
};

struct VportCounterIn : wire::BigEndianLayout<VportCounterIn, 0x20> {
    static constexpr Field<0x08, 19, 16, std::uint8_t> port_num{};
    static constexpr Flag<0x18, 31> clear{};
};

struct TrafficCounter : wire::BigEndianLayout<TrafficCounter, 0x10> {
    static constexpr Field64<0x0> packets{};
    static constexpr Field64<0x8> octets{};
};

struct VportCounterOut : wire::BigEndianLayout<VportCounterOut, 0x210> {
    static constexpr Nested<0x30, TrafficCounter> received_ib_unicast{};
    static constexpr Nested<0x40, TrafficCounter> transmitted_ib_unicast{};
    static constexpr Nested<0x50, TrafficCounter> received_ib_multicast{};
    static constexpr Nested<0x60, TrafficCounter> transmitted_ib_multicast{};
};

}  // namespace ibdk::mlx5::hw
