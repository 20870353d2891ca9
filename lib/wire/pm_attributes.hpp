// Performance management (IBA chapter 16), and the ClassPortInfo that all general services have.
#pragma once

#include "lib/wire/mad.hpp"

namespace ibdk::wire {

struct PerfMad : BigEndianLayout<PerfMad, mad_size> {
    static constexpr Nested<0x00, MadHeader> header{};
    static constexpr Bytes<0x40, 192> data{};
};

namespace perf_attribute {
inline constexpr std::uint16_t port_counters = 0x0012;
inline constexpr std::uint16_t port_rcv_error_details = 0x0015;
inline constexpr std::uint16_t port_xmit_discard_details = 0x0016;
inline constexpr std::uint16_t port_counters_extended = 0x001d;
}  // namespace perf_attribute

/// Bits of this class's ClassPortInfo:CapabilityMask.
namespace perf_capability {
inline constexpr std::uint16_t all_port_select = 1U << 8;
inline constexpr std::uint16_t extended_width = 1U << 9;
inline constexpr std::uint16_t xmit_wait = 1U << 12;
}  // namespace perf_capability

/// The PortSelect that stands for the sum of a node's ports.
inline constexpr std::uint8_t all_ports = 0xff;

struct ClassPortInfo : BigEndianLayout<ClassPortInfo, 72> {
    static constexpr Field<0x00, 31, 24, std::uint8_t> base_version{};
    static constexpr Field<0x00, 23, 16, std::uint8_t> class_version{};
    static constexpr Field<0x00, 15, 0, std::uint16_t> capability_mask{};
    static constexpr Field<0x04, 31, 5> capability_mask2{};
    static constexpr Field<0x04, 4, 0, std::uint8_t> resp_time_value{};
    static constexpr Nested<0x08, Gid> redirect_gid{};
    static constexpr Field<0x18, 31, 24, std::uint8_t> redirect_traffic_class{};
    static constexpr Field<0x18, 23, 20, std::uint8_t> redirect_sl{};
    static constexpr Field<0x18, 19, 0> redirect_flow_label{};
    static constexpr Field<0x1c, 31, 16, Lid> redirect_lid{};
    static constexpr Field<0x1c, 15, 0, Pkey> redirect_pkey{};
    static constexpr Field<0x20, 23, 0, Qpn> redirect_qp{};
    static constexpr Field<0x24, 31, 0> redirect_qkey{};
};

/// Counters stop at their largest value. Data is counted in dwords. A Set clears the counters
/// that `counter_select` names: bit 0 is the first below, and so on to `port_rcv_pkts`.
struct PortCounters : BigEndianLayout<PortCounters, 44> {
    static constexpr Field<0x00, 23, 16, std::uint8_t> port_select{};
    static constexpr Field<0x00, 15, 0, std::uint16_t> counter_select{};
    static constexpr Field<0x10, 15, 8, std::uint8_t> counter_select2{};  // bit 0: port_xmit_wait

    static constexpr Field<0x04, 31, 16> symbol_error_counter{};
    static constexpr Field<0x04, 15, 8> link_error_recovery_counter{};
    static constexpr Field<0x04, 7, 0> link_downed_counter{};
    static constexpr Field<0x08, 31, 16> port_rcv_errors{};
    static constexpr Field<0x08, 15, 0> port_rcv_remote_physical_errors{};
    static constexpr Field<0x0c, 31, 16> port_rcv_switch_relay_errors{};
    static constexpr Field<0x0c, 15, 0> port_xmit_discards{};
    static constexpr Field<0x10, 31, 24> port_xmit_constraint_errors{};
    static constexpr Field<0x10, 23, 16> port_rcv_constraint_errors{};
    static constexpr Field<0x10, 7, 4> local_link_integrity_errors{};
    static constexpr Field<0x10, 3, 0> excessive_buffer_overrun_errors{};
    static constexpr Field<0x14, 15, 0> vl15_dropped{};
    static constexpr Field<0x18, 31, 0> port_xmit_data{};
    static constexpr Field<0x1c, 31, 0> port_rcv_data{};
    static constexpr Field<0x20, 31, 0> port_xmit_pkts{};
    static constexpr Field<0x24, 31, 0> port_rcv_pkts{};
    static constexpr Field<0x28, 31, 0> port_xmit_wait{};
};

struct PortCountersExtended : BigEndianLayout<PortCountersExtended, 72> {
    static constexpr Field<0x00, 23, 16, std::uint8_t> port_select{};
    static constexpr Field<0x00, 15, 0, std::uint16_t> counter_select{};

    static constexpr Field64<0x08> port_xmit_data{};
    static constexpr Field64<0x10> port_rcv_data{};
    static constexpr Field64<0x18> port_xmit_pkts{};
    static constexpr Field64<0x20> port_rcv_pkts{};
    static constexpr Field64<0x28> port_unicast_xmit_pkts{};
    static constexpr Field64<0x30> port_unicast_rcv_pkts{};
    static constexpr Field64<0x38> port_multicast_xmit_pkts{};
    static constexpr Field64<0x40> port_multicast_rcv_pkts{};
};

struct PortRcvErrorDetails : BigEndianLayout<PortRcvErrorDetails, 16> {
    static constexpr Field<0x00, 23, 16, std::uint8_t> port_select{};
    static constexpr Field<0x00, 15, 0, std::uint16_t> counter_select{};

    static constexpr Field<0x04, 31, 16> local_physical_errors{};
    static constexpr Field<0x04, 15, 0> malformed_packet_errors{};
    static constexpr Field<0x08, 31, 16> buffer_overrun_errors{};
    static constexpr Field<0x08, 15, 0> dlid_mapping_errors{};
    static constexpr Field<0x0c, 31, 16> vl_mapping_errors{};
    static constexpr Field<0x0c, 15, 0> looping_errors{};
};

struct PortXmitDiscardDetails : BigEndianLayout<PortXmitDiscardDetails, 12> {
    static constexpr Field<0x00, 23, 16, std::uint8_t> port_select{};
    static constexpr Field<0x00, 15, 0, std::uint16_t> counter_select{};

    static constexpr Field<0x04, 31, 16> inactive_discards{};
    static constexpr Field<0x04, 15, 0> neighbor_mtu_discards{};
    static constexpr Field<0x08, 31, 16> sw_lifetime_limit_discards{};
    static constexpr Field<0x08, 15, 0> sw_hoq_lifetime_limit_discards{};
};

}  // namespace ibdk::wire
