// The 16B rules are those of Linux's hfi1_make_ud_req_16B() and hfi1_setup_bypass_packet().
#include "drivers/hfi1/framing.hpp"

#include "drivers/hfi1/hw/txe.hpp"

#include <algorithm>

namespace ibdk::hfi1 {
namespace {

using namespace wire::opa;
using wire::Bth;
using wire::Deth;
using wire::Grh;
using wire::Lrh;

/// The OUI of GUIDs that are made from LIDs.
constexpr std::uint64_t lid_guid_prefix = 0x00'066aULL << 40;

/// A LID of 16 bits as a 16B header has it.
std::uint32_t widen(Lid lid) noexcept {
    if (lid == permissive_lid)
        return permissive_lid_16b;
    return is_multicast(lid) ? first_multicast_lid_16b + raw(lid) - raw(first_multicast_lid)
                             : raw(lid);
}

bool is_group(std::uint32_t lid) noexcept {
    return lid >= first_multicast_lid_16b && lid != permissive_lid_16b;
}

}  // namespace

Gid make_gid(std::uint64_t prefix, std::uint64_t interface_id) noexcept {
    Gid gid;
    std::byte* const bytes = std::as_writable_bytes(std::span(gid)).data();
    wire::store_be64(bytes, prefix);
    wire::store_be64(bytes + 8, interface_id);
    return gid;
}

Gid gid_of_lid(std::uint64_t prefix, std::uint32_t lid) noexcept {
    return make_gid(prefix, lid_guid_prefix | lid);
}

std::uint32_t lid_in(const Gid& gid) noexcept {
    const std::uint64_t guid = wire::load_be64(std::as_bytes(std::span(gid)).data() + 8);
    return gid[0] != 0xff && guid >> 32 == lid_guid_prefix >> 32 ? guid & permissive_lid_16b : 0;
}

Framing::Framed Framing::frame(Packet& packet, const wire::PacketView& built) const noexcept {
    std::byte* const start = packet.buffer + Packet::headroom;
    Lrh& lrh = Lrh::at(start);
    const bool is_smp = lrh.get(Lrh::vl) == management_vl;
    const std::uint32_t gid_lid = built.grh() != nullptr ? lid_in((*built.grh())[Grh::dgid]) : 0;
    const Ends ends{.slid = settings_.lid | path_bits(raw(lrh.get(Lrh::slid))),
                    .dlid = is_extended(gid_lid) ? gid_lid : widen(lrh.get(Lrh::dlid)),
                    .sc = is_smp ? management_sc : settings_.sl_to_sc[lrh.get(Lrh::sl)]};
    const std::uint8_t vl = settings_.sc_to_vlt[ends.sc];
    if ((is_smp ? vl != management_vl : vl >= data_vl_count) || settings_.vl_mtu_bytes[vl] == 0 ||
        built.payload().size() > settings_.vl_mtu_bytes[vl])
        return {Reach::nowhere, vl};
    if (is_smp && std::ranges::find(settings_.pkeys, default_pkey) == settings_.pkeys.end())
        Bth::at(start + built.headers().size() - built.format().header_size)
            .set(Bth::pkey, default_pkey.as_limited());

    hw::Pbc pbc = hw::Pbc().set(hw::Pbc::vl, vl).set(hw::Pbc::insert_hcrc, hw::Pbc::no_hcrc);
    std::span<std::byte> bytes{start, built.bytes().size() - wire::icrc_size - wire::vcrc_size};
    if (is_extended(gid_lid) || (is_extended(settings_.lid) && ends.dlid != permissive_lid_16b)) {
        bytes = write_16b(start, built, ends);
        pbc.set(hw::Pbc::packet_bypass, true).set(hw::Pbc::insert_bypass_icrc, true);
    } else {
        lrh.set(Lrh::vl, ends.sc & 0xf);
        pbc.set(hw::Pbc::dc_info, ends.sc > 0xf);
    }
    packet.offset = bytes.data() - hw::Pbc::size - packet.buffer;
    packet.size = hw::Pbc::size + bytes.size();
    pbc.set(hw::Pbc::length_dws, packet.size / 4).store(packet.start());
    return {is_group(ends.dlid) ? Reach::group
            : is_own(ends.dlid) ? Reach::self
                                : Reach::neighbor,
            vl};
}

/// The payload stays where it is, and the headers are rewritten in front of it.
std::span<std::byte> Framing::write_16b(std::byte* lrh, const wire::PacketView& built,
                                        const Ends& ends) noexcept {
    const Bth bth = built.bth();
    std::byte* const payload = lrh + built.headers().size();
    std::byte* const transport = payload - built.format().header_size;
    std::size_t payload_size = built.payload().size();
    std::byte* body = transport;
    L4Type type = L4Type::ib_local;
    if (built.deth() != nullptr && bth.get(Bth::dest_qpn) <= gsi_qpn) {
        type = L4Type::fabric_management;
        body = payload - ManagementHeader::size;
        ManagementHeader::at(body) =
            ManagementHeader()
                .set(ManagementHeader::dest_qpn, bth.get(Bth::dest_qpn))
                .set(ManagementHeader::src_qpn, built.deth()->get(Deth::src_qpn));
        // This header cannot state a pad, so the MAD must be whole flits.
        payload_size = driver::align_up(payload_size, flit_size);
    } else if (built.grh() != nullptr && is_group(ends.dlid)) {
        type = L4Type::ib_global;
        body = transport - Grh::size;
    }

    const std::size_t pad_count = pad_count_16b(Lrh16b::size + (payload - body) + payload_size);
    std::byte* const end = payload + payload_size + pad_count + trailer_size_16b;
    std::fill(payload + built.payload().size(), end, std::byte{0});
    if (type != L4Type::fabric_management)
        Bth16b::at(transport)
            .set(Bth16b::pad_count, pad_count)
            .set(Bth16b::migrated, built.deth() == nullptr && bth.get(Bth::migrated));
    if (type == L4Type::ib_global)
        Grh::at(body).set(Grh::payload_length, end - transport);

    std::byte* const start = body - Lrh16b::size;
    Lrh16b header;
    header.set_lids(ends.slid != 0 ? ends.slid : permissive_lid_16b, ends.dlid);
    header.first.set(Lrh16b::First::sc, ends.sc)
        .set(Lrh16b::First::length_flits, (end - start) / flit_size);
    header.second.set(Lrh16b::Second::l4, type).set(Lrh16b::Second::pkey, bth.get(Bth::pkey));
    header.store(start);
    return {start, end};
}

Arrival Framing::loop_back(Packet& packet) noexcept {
    const hw::Pbc pbc = hw::Pbc::load(packet.start());
    std::byte* const start = packet.start() + hw::Pbc::size;
    const bool is_16b = pbc.get(hw::Pbc::packet_bypass);
    const std::size_t size = packet.size - hw::Pbc::size + (is_16b ? 0 : wire::icrc_size);
    const std::size_t header_size =
        is_16b ? Lrh16b::size
               : wire::PacketView::parse({start, size + wire::vcrc_size})->headers().size();
    return {{start, header_size}, start + header_size, size, is_16b, pbc.get(hw::Pbc::dc_info)};
}

std::optional<wire::PacketView> Framing::unframe(const Arrival& arrival) noexcept {
    if (arrival.is_16b)
        return unframe_16b(arrival);
    auto packet = wire::PacketView::parse({arrival.headers.data(), arrival.size + wire::vcrc_size});
    if (!packet || packet->headers().size() != arrival.headers.size() ||
        (arrival.rest == nullptr && !packet->payload().empty()))
        return std::nullopt;
    packet->move_payload(arrival.rest);

    Lrh& lrh = Lrh::at(arrival.headers.data());
    const unsigned sc = lrh.get(Lrh::vl) | (arrival.sc_bit_4 ? 0x10 : 0);
    lrh.set(Lrh::vl, sc == management_sc ? management_vl : 0);
    return packet;
}

std::optional<wire::Route> Framing::route_of(const Lrh16b& lrh) const noexcept {
    const std::uint8_t sc = lrh.first.get(Lrh16b::First::sc);
    const std::uint32_t dlid = lrh.dlid();
    const std::uint32_t slid = lrh.slid();
    wire::Route route{.slid = slid == permissive_lid_16b ? permissive_lid
                              : is_extended(slid)        ? stand_in_lid
                                                         : static_cast<Lid>(slid),
                      .sl = static_cast<std::uint8_t>(settings_.sc_to_sl[sc] & 0xf),
                      .vl = sc == management_sc ? management_vl : std::uint8_t{0}};
    // The chip checks the DLID of 9B packets only.
    const std::uint32_t group = dlid - first_multicast_lid_16b + raw(first_multicast_lid);
    if (is_own(dlid))
        route.dlid =
            static_cast<Lid>(is_extended(dlid) ? raw(stand_in_lid) | path_bits(dlid) : dlid);
    else if (dlid == permissive_lid_16b && sc == management_sc)
        route.dlid = permissive_lid;
    else if (is_group(dlid) && group < raw(permissive_lid) && sc != management_sc)
        route.dlid = static_cast<Lid>(group);
    if (route.dlid == Lid{0} || slid == 0 || lrh.first.get(Lrh16b::First::l2) != Lrh16b::l2_16b)
        return std::nullopt;
    return route;
}

std::optional<wire::PacketView> Framing::unframe_16b(const Arrival& arrival) noexcept {
    constexpr std::size_t shortest = Lrh16b::size + ManagementHeader::size + flit_size;
    if (arrival.headers.size() != Lrh16b::size || arrival.rest == nullptr ||
        arrival.size < shortest)
        return std::nullopt;
    const Lrh16b lrh = Lrh16b::load(arrival.headers.data());
    const L4Type type = lrh.second.get(Lrh16b::Second::l4);
    std::optional<wire::Route> route = route_of(lrh);
    if (!route || type < L4Type::fabric_management || type > L4Type::ib_global)
        return std::nullopt;

    const std::size_t body_size = arrival.size - Lrh16b::size - trailer_size_16b;
    const std::size_t bth_offset = type == L4Type::ib_global ? Grh::size : 0;
    const std::byte* const transport = arrival.rest + bth_offset;
    wire::BaseHeader base{.pkey = lrh.second.get(Lrh16b::Second::pkey)};
    std::size_t header_size = ManagementHeader::size;
    std::size_t pad_count = ManagementHeader::pad_count;
    if (type == L4Type::fabric_management) {
        base.dest_qpn = ManagementHeader::at(transport).get(ManagementHeader::dest_qpn);
    } else if (body_size >= bth_offset + Bth::size) {
        const Bth& bth = Bth::at(transport);
        base = {bth.get(Bth::opcode),     base.pkey,
                bth.get(Bth::dest_qpn),   bth.get(Bth::extended_psn),
                bth.get(Bth::solicited),  Bth16b::at(transport).get(Bth16b::migrated),
                bth.get(Bth::ack_request)};
        header_size = wire::packet_formats[raw(base.opcode)].header_size;
        pad_count = Bth16b::at(transport).get(Bth16b::pad_count);
    } else {
        return std::nullopt;
    }
    const std::size_t overhead = bth_offset + header_size + pad_count;
    if (header_size == 0 || body_size < overhead || body_size - overhead > max_payload_size)
        return std::nullopt;

    Grh grh;
    if (type == L4Type::ib_global) {
        route->grh = &Grh::at(arrival.rest);
    } else if (is_extended(lrh.slid()) && route->slid != permissive_lid) {
        grh.set(Grh::hop_limit, 1)[Grh::sgid] = gid_of_lid(settings_.subnet_prefix, lrh.slid());
        grh[Grh::dgid] = make_gid(settings_.subnet_prefix, raw(guid_));
        route->grh = &grh;
    }
    const wire::PacketBuilder built(rebuilt_.data(), *route, base, body_size - overhead);
    if (type == L4Type::fabric_management)
        built.deth()
            ->set(Deth::qkey, gsi_qkey)
            .set(Deth::src_qpn, ManagementHeader::at(transport).get(ManagementHeader::src_qpn));
    else
        std::copy(transport + Bth::size, transport + header_size,
                  built.bth().bytes().data() + Bth::size);
    auto packet = wire::PacketView::parse(built.bytes());
    packet->move_payload(transport + header_size);
    return packet;
}

}  // namespace ibdk::hfi1
