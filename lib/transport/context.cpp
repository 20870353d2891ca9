#include "lib/transport/context.hpp"

#include <algorithm>

namespace ibdk::transport {
namespace {

using wire::Bth;
using wire::Grh;
using wire::Lrh;

AddressHandle to_address_handle(const ibv_ah_attr& path) noexcept {
    AddressHandle ah{.dlid = Lid{path.dlid},
                     .sl = static_cast<std::uint8_t>(path.sl & 15),
                     .src_path_bits = path.src_path_bits,
                     .is_global = path.is_global != 0,
                     .sgid_index = path.grh.sgid_index,
                     .hop_limit = path.grh.hop_limit,
                     .traffic_class = path.grh.traffic_class,
                     .flow_label = path.grh.flow_label};
    std::ranges::copy(path.grh.dgid.raw, ah.dgid.begin());
    return ah;
}

bool came_over(const wire::PacketView& packet, const ibv_ah_attr& path) noexcept {
    if (packet.lrh().get(Lrh::slid) != Lid{path.dlid})
        return false;
    if (path.is_global == 0 || packet.grh() == nullptr)
        return true;
    // Only the GUID, since a port answers to the default prefix as well as the subnet's.
    const Gid& sgid = (*packet.grh())[Grh::sgid];
    return std::equal(sgid.begin() + 8, sgid.end(), &path.grh.dgid.raw[8]);
}

}  // namespace

Grh make_grh(const AddressHandle& ah, const PortView& port) noexcept {
    Grh grh;
    grh.set(Grh::traffic_class, ah.traffic_class)
        .set(Grh::flow_label, ah.flow_label & Grh::flow_label.max)
        .set(Grh::hop_limit, ah.hop_limit);
    if (ah.sgid_index < port.gids.size())
        grh[Grh::sgid] = port.gids[ah.sgid_index];
    grh[Grh::dgid] = ah.dgid;
    return grh;
}

wire::Service Context::service() const noexcept {
    switch (config.type) {
    case QpType::rc: return wire::Service::rc;
    case QpType::uc: return wire::Service::uc;
    case QpType::xrc_send:
    case QpType::xrc_receive: return wire::Service::xrc;
    default: return wire::Service::ud;
    }
}

wire::PacketBuilder Context::start_packet(std::byte* buffer, wire::BaseHeader base,
                                          std::size_t payload_size) const noexcept {
    const PortView& port = host.port(attr.port_num);
    const AddressHandle ah = to_address_handle(attr.ah_attr);
    const Grh grh = ah.is_global ? make_grh(ah, port) : Grh();
    const wire::Route route{ah.dlid, source_lid(ah, port), ah.sl, port.sl_to_vl[ah.sl],
                            ah.is_global ? &grh : nullptr};
    base.pkey = port.pkeys.at(attr.pkey_index);
    base.dest_qpn = Qpn{attr.dest_qp_num & Bth::dest_qpn.max};
    base.migrated = attr.path_mig_state == IBV_MIG_MIGRATED;
    return {buffer, route, base, payload_size};
}

// The rules for migration are those of Linux's hfi1_ruc_check_hdr().
Verdict Context::admit(const wire::PacketView& packet, std::uint8_t port) noexcept {
    wire::Service packet_service = service_of(packet.bth().get(Bth::opcode));
    if (packet_service == wire::Service::rc_masked)
        packet_service = wire::Service::rc;
    else if (packet_service == wire::Service::xrc_masked)
        packet_service = wire::Service::xrc;
    if (packet_service != service() || packet.lrh().get(Lrh::vl) == wire::management_vl)
        return Verdict::wrong_service;

    const bool peer_migrated = packet.bth().get(Bth::migrated);
    const bool migrating = peer_migrated && attr.path_mig_state == IBV_MIG_ARMED;
    if (port != (migrating ? attr.alt_port_num : attr.port_num) ||
        !came_over(packet, migrating ? attr.alt_ah_attr : attr.ah_attr)) {
        if (migrating)
            host.raise(IBV_EVENT_PATH_MIG_ERR);
        return Verdict::wrong_path;
    }
    const Pkey own = host.port(port).pkeys.at(migrating ? attr.alt_pkey_index : attr.pkey_index);
    if (!own.admits(packet.bth().get(Bth::pkey)))
        return Verdict::bad_pkey;

    if (migrating)
        migrate();
    else if (!peer_migrated && attr.path_mig_state == IBV_MIG_REARM)
        attr.path_mig_state = IBV_MIG_ARMED;
    if (state == IBV_QPS_RTR && !raised_established) {
        raised_established = true;
        host.raise(IBV_EVENT_COMM_EST);
    }
    return Verdict::accepted;
}

void Context::migrate() noexcept {
    attr.ah_attr = attr.alt_ah_attr;
    attr.port_num = attr.alt_port_num;
    attr.pkey_index = attr.alt_pkey_index;
    attr.timeout = attr.alt_timeout;
    attr.path_mig_state = IBV_MIG_MIGRATED;
    host.raise(IBV_EVENT_PATH_MIG);
}

}  // namespace ibdk::transport
