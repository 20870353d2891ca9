// The RMPP packets that carry no data.
#pragma once

#include "lib/mad/channel.hpp"
#include "lib/mad/classify.hpp"

#include <cstring>

namespace ibdk::mad {

struct RmppControl {
    wire::RmppType type = wire::RmppType::ack;
    wire::RmppStatus status = wire::RmppStatus::normal;
    std::uint32_t segment_number = 0;
    std::uint32_t new_window_last = 0;
    /// It travels against the MAD whose headers it borrows.
    bool reverse = true;
};

/// With the channel full the packet is lost, which the protocol survives.
inline void send_control(Channel& channel, const std::byte* headers, const Address& to,
                         const RmppControl& control) noexcept {
    if (channel.full())
        return;
    Outgoing& out = channel.prepare(to);
    std::memset(out.mad, 0, mad_size);
    std::memcpy(out.mad, headers,
                wire::rmpp_headers_size(MadHeader::at(headers).get(MadHeader::mgmt_class)));
    MadHeader& header = MadHeader::at(out.mad);
    if (control.reverse)
        header.set(MadHeader::method, header.get(MadHeader::method) ^ UMAD_METHOD_RESP_MASK);
    RmppHeader::at(out.mad)
        .set(RmppHeader::version, UMAD_RMPP_VERSION)
        .set(RmppHeader::type, control.type)
        .set(RmppHeader::first, false)
        .set(RmppHeader::last, false)
        .set(RmppHeader::status, control.status)
        .set(RmppHeader::segment_number, control.segment_number)
        .set(RmppHeader::new_window_last, control.new_window_last);
    channel.commit(out);
}

}  // namespace ibdk::mad
