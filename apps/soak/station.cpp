#include "apps/soak/station.hpp"

#include <algorithm>
#include <cstring>

namespace ibdk::soak {
namespace {

constexpr std::uint8_t vendor_class = 0x0b;
constexpr std::uint32_t timeout_ms = 5;
constexpr std::uint32_t retries = 1;

/// A request has its cookie in every word, and the reply the complement.
struct Probe {
    umad_hdr header;
    std::array<std::uint64_t, 29> words;
};
static_assert(sizeof(Probe) == mad::mad_size);

std::deque<mad::Service> serve_ports(const std::shared_ptr<Device>& device) {
    std::deque<mad::Service> services;
    for (unsigned port = 1; port <= device->info().port_count; ++port)
        services.emplace_back(device, port);
    return services;
}

}  // namespace

Station::Station(const std::shared_ptr<Device>& device, Ledger& ledger)
    : ledger_(ledger),
      services_(serve_ports(device)),
      agent_(services_.front(), {.mgmt_class = vendor_class, .methods = 1U << UMAD_METHOD_GET},
             [this](mad::Agent&, std::span<mad::Message> burst) { return take(burst); }) {}

bool Station::ask(const mad::Address& to) noexcept {
    if (ledger_.full())
        return false;
    const std::uint64_t cookie = ledger_.next_cookie();
    Probe probe{{.base_version = UMAD_BASE_VERSION,
                 .mgmt_class = vendor_class,
                 .class_version = 1,
                 .method = UMAD_METHOD_GET,
                 .tid = htobe64(cookie / Ledger::window)}};
    probe.words.fill(cookie);
    if (!agent_.send({std::as_bytes(std::span(&probe, 1)), &to, cookie, timeout_ms, retries}))
        return false;
    ledger_.begin(to.pkey);
    return true;
}

std::size_t Station::take(std::span<mad::Message> burst) noexcept {
    for (const mad::Message& message : burst) {
        Probe probe{};
        std::memcpy(&probe, message.mad.data(), std::min(sizeof probe, message.mad.size()));
        if (message.outcome == mad::Outcome::received) {
            probe.header.method = UMAD_METHOD_GET_RESP;
            for (std::uint64_t& word : probe.words)
                word = ~word;
            if (!agent_.send({std::as_bytes(std::span(&probe, 1)), &message.peer}))
                return &message - burst.data();
        } else if (message.outcome == mad::Outcome::answered ||
                   probe.header.method == UMAD_METHOD_GET) {  // and not a reply that failed
            ledger_.end(message, probe.header.status == 0 &&
                                     std::ranges::count(probe.words, ~message.cookie) ==
                                         std::ssize(probe.words));
        }
    }
    return burst.size();
}

}  // namespace ibdk::soak
