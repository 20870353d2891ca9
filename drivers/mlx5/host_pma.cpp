#include "drivers/mlx5/host_pma.hpp"

#include "drivers/mlx5/vport.hpp"

#include <algorithm>

namespace ibdk::mlx5 {
namespace {

using wire::MadHeader;
using wire::PerfMad;
using wire::PortCounters;
using Extended = wire::PortCountersExtended;

Extended traffic_counters(Hca& hca, std::uint8_t port) {
    using Out = hw::VportCounterOut;
    const auto out = hca.commands().run<Out>(
        Command(hw::Command::query_vport_counter,
                hw::VportCounterIn().set(hw::VportCounterIn::port_num, vport_port_num(hca, port))));
    const auto packets = [&](auto counter) {
        return out[counter].get(hw::TrafficCounter::packets);
    };
    const auto octets = [&](auto counter) { return out[counter].get(hw::TrafficCounter::octets); };
    return Extended()
        .set(Extended::port_select, port)
        .set(Extended::port_xmit_data,
             (octets(Out::transmitted_ib_unicast) + octets(Out::transmitted_ib_multicast)) / 4)
        .set(Extended::port_rcv_data,
             (octets(Out::received_ib_unicast) + octets(Out::received_ib_multicast)) / 4)
        .set(Extended::port_xmit_pkts,
             packets(Out::transmitted_ib_unicast) + packets(Out::transmitted_ib_multicast))
        .set(Extended::port_rcv_pkts,
             packets(Out::received_ib_unicast) + packets(Out::received_ib_multicast))
        .set(Extended::port_unicast_xmit_pkts, packets(Out::transmitted_ib_unicast))
        .set(Extended::port_unicast_rcv_pkts, packets(Out::received_ib_unicast))
        .set(Extended::port_multicast_xmit_pkts, packets(Out::transmitted_ib_multicast))
        .set(Extended::port_multicast_rcv_pkts, packets(Out::received_ib_multicast));
}

PortCounters port_counters(Hca& hca, std::uint8_t port) {
    using hw::Ppcnt;
    const Ppcnt ppcnt = hca.commands().access(
        hw::RegisterAction::read,
        Ppcnt().set(Ppcnt::local_port, port).set(Ppcnt::grp, Ppcnt::infiniband_port_counters));
    PortCounters counters;
    std::ranges::copy(ppcnt[Ppcnt::port_counters],
                      &counters.bytes()[PortCounters::symbol_error_counter.offset]);

    const Extended traffic = traffic_counters(hca, port);
    const auto saturated = [&](auto counter) {
        return static_cast<std::uint32_t>(
            std::min<std::uint64_t>(traffic.get(counter), UINT32_MAX));
    };
    return counters.set(PortCounters::port_select, port)
        .set(PortCounters::port_xmit_data, saturated(Extended::port_xmit_data))
        .set(PortCounters::port_rcv_data, saturated(Extended::port_rcv_data))
        .set(PortCounters::port_xmit_pkts, saturated(Extended::port_xmit_pkts))
        .set(PortCounters::port_rcv_pkts, saturated(Extended::port_rcv_pkts));
}

}  // namespace

std::optional<PerfMad> answer_pma_get(Hca& hca, std::uint8_t port, const PerfMad& request) {
    PerfMad reply;
    (reply[PerfMad::header] = request[PerfMad::header])
        .set(MadHeader::method, UMAD_METHOD_GET_RESP)
        .set(MadHeader::status, 0);
    std::byte* const data = reply[PerfMad::data].data();

    switch (request[PerfMad::header].get(MadHeader::attr_id)) {
    case UMAD_ATTR_CLASS_PORT_INFO:
        wire::ClassPortInfo::at(data)
            .set(wire::ClassPortInfo::base_version, UMAD_BASE_VERSION)
            .set(wire::ClassPortInfo::class_version, 1)
            .set(wire::ClassPortInfo::capability_mask, wire::perf_capability::extended_width);
        return reply;
    case wire::perf_attribute::port_counters:
        PortCounters::at(data) = port_counters(hca, port);
        return reply;
    case wire::perf_attribute::port_counters_extended:
        Extended::at(data) = traffic_counters(hca, port);
        return reply;
    default: return std::nullopt;
    }
}

}  // namespace ibdk::mlx5
