#include "apps/testpmd/responder.hpp"

#include <unistd.h>

#include <algorithm>

namespace ibdk::testpmd {

using wire::MadHeader;

Responder::Responder(mad::Service& service, const Protocol& protocol, Statistics& statistics)
    : protocol_(protocol),
      statistics_(statistics),
      agent_(service,
             {.mgmt_class = protocol.mgmt_class,
              .methods = 1U << UMAD_METHOD_GET,
              .oui = protocol.oui},
             [this](mad::Agent& /*agent*/, std::span<mad::Message> messages) {
                 return handle(messages);
             }) {
    gethostname(host_name_.data(), host_name_.size() - 1);
}

std::size_t Responder::handle(std::span<mad::Message> messages) {
    for (std::size_t taken = 0; taken < messages.size(); ++taken) {
        const mad::Message& message = messages[taken];
        if (message.outcome != mad::Outcome::received) {
            statistics_.note(Incident::reply_not_sent);
            continue;
        }
        // One that found no room before comes back as the reply that it has become.
        if (message.header().method == UMAD_METHOD_GET)
            make_reply(message);
        if (agent_.send({.mad = message.mad, .to = &message.peer}))
            continue;
        if (agent_.refusal() == mad::SendRefusal::busy)
            return taken;
        statistics_.note(Incident::reply_not_sent);
    }
    return messages.size();
}

void Responder::make_reply(const mad::Message& request) {
    statistics_.receive(request.peer.pkey);
    if (request.peer.qpn != gsi_qpn)
        statistics_.note(Incident::foreign_source_qpn);

    VendorMad& mad = VendorMad::at(request.mad.data());
    MadHeader& header = mad[VendorMad::header];
    header.set(MadHeader::method, UMAD_METHOD_GET_RESP);
    if (protocol_ == ibping_protocol) {
        std::ranges::copy(std::as_bytes(std::span(host_name_)), mad[VendorMad::data].begin());
    } else if (header.get(MadHeader::attr_id) != protocol_.attr_id) {
        header.set(MadHeader::status, UMAD_STATUS_ATTR_NOT_SUPPORTED);
    } else if (header.get(MadHeader::attr_mod) != request.peer.pkey.partition()) {
        header.set(MadHeader::status, UMAD_STATUS_INVALID_ATTR_VALUE);
        statistics_.note(Incident::bad_arrival);
    } else {
        std::byte* const data = mad[VendorMad::data].data();
        for (std::size_t at = 0; at < mad[VendorMad::data].size(); at += sizeof(std::uint64_t))
            wire::store_be64(data + at, ~wire::load_be64(data + at));
    }
}

}  // namespace ibdk::testpmd
