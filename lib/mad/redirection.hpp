// A response with the Redirect status holds a ClassPortInfo that says where to ask instead.
#pragma once

#include <ibdk/mad.hpp>

#include "lib/mad/classify.hpp"

namespace ibdk::mad {

struct Redirection : wire::BigEndianLayout<Redirection, 40> {
    static constexpr Nested<0x08, Gid> gid{};
    static constexpr Field<0x18, 31, 24, std::uint8_t> traffic_class{};
    static constexpr Field<0x18, 23, 20, std::uint8_t> sl{};
    static constexpr Field<0x18, 19, 0> flow_label{};
    static constexpr Field<0x1c, 31, 16, Lid> lid{};
    static constexpr Field<0x1c, 15, 0, Pkey> pkey{};
    static constexpr Field<0x20, 23, 0, Qpn> qpn{};
    static constexpr Field<0x24, 31, 0> qkey{};
};

/// Where a class's attribute starts.
constexpr std::size_t attribute_offset(std::uint8_t mgmt_class) noexcept {
    switch (mgmt_class) {
    case UMAD_CLASS_PERF_MGMT:
    case UMAD_CLASS_BM:
    case UMAD_CLASS_SNMP:
    case UMAD_CLASS_CONG_MGMT: return 64;
    default: return std::max(MadHeader::size, wire::rmpp_headers_size(mgmt_class));
    }
}

/// Points `to` where `response` says. False, changing nothing, if it gives only a GID, which
/// takes a path query to follow.
inline bool apply_redirection(const std::byte* response, Address& to) noexcept {
    const std::uint8_t mgmt_class = MadHeader::at(response).get(MadHeader::mgmt_class);
    const Redirection& target = Redirection::at(response + attribute_offset(mgmt_class));
    if (is_subnet_management(mgmt_class) || target.get(Redirection::lid) == Lid{0})
        return false;
    to.ah = {.dlid = target.get(Redirection::lid),
             .sl = target.get(Redirection::sl),
             .src_path_bits = to.ah.src_path_bits,
             .is_global = target[Redirection::gid] != Gid{},
             .hop_limit = 0xff,
             .traffic_class = target.get(Redirection::traffic_class),
             .flow_label = target.get(Redirection::flow_label),
             .dgid = target[Redirection::gid]};
    to.qpn = target.get(Redirection::qpn);
    to.qkey = target.get(Redirection::qkey);
    if (const Pkey pkey = target.get(Redirection::pkey); pkey.valid())
        to.pkey = pkey;
    return true;
}

}  // namespace ibdk::mad
