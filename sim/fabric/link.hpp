// A cable between two ports, and how it trains.
#pragma once

#include "lib/wire/capture.hpp"
#include "sim/fabric/node.hpp"
#include "sim/fabric/packet_pool.hpp"
#include "sim/topology/link_rate.hpp"

#include <array>
#include <memory>

namespace ibdk::sim {

/// Carries a link on to another process. One end of such a link is a proxy: it stands for a port
/// over there, which gets what arrives at it.
class LinkExtension {
public:
    virtual ~LinkExtension() = default;

    /// Returns false if it has no room for the packet.
    virtual bool carry(const Link& link, Packet& packet) noexcept = 0;
    /// The end that is not the proxy has changed, or the link is `retraining`.
    virtual void report(const Link& link, bool retraining) noexcept = 0;
    virtual bool congested() const noexcept = 0;
};

struct Link {
    bool up() const noexcept { return ends[0]->peer != nullptr; }
    NodePort& other_end(const NodePort& end) const noexcept { return *ends[ends[0] == &end]; }
    LinkRate rate_of(const NodePort& end) const noexcept { return rates[ends[1] == &end]; }
    /// Whether a packet just arrives at the other end.
    bool plain() const noexcept { return !faults && !capture && extension == nullptr; }

    std::array<NodePort*, 2> ends{};
    std::shared_ptr<const Faults> faults;
    std::unique_ptr<wire::CaptureFile> capture;
    LinkExtension* extension = nullptr;
    NodePort* proxy = nullptr;
    /// The best that each end can do.
    std::array<LinkRate, 2> rates;
    bool plugged = true;
    bool flapping = false;  ///< held down by a fault
};

inline bool is_disabled(const NodePort& port) noexcept {
    return port.info.get(wire::PortInfo::physical_state) == wire::PhysicalState::disabled;
}

/// Makes a port support, enable and show `rate`, and support all that is slower.
void set_supported_rate(NodePort& port, LinkRate rate) noexcept;
bool supports_fdr10(const NodePort& port) noexcept;
/// The rate that the port's PortInfo and MlnxExtPortInfo show.
LinkRate active_rate(const NodePort& port) noexcept;

enum class Retrain : std::uint8_t {
    here,
    /// At the word of the link's extension, which therefore is not told.
    as_told,
};

/// Takes the link down if it is up. Then, if it is plugged in, neither port is disabled and the
/// two have a width and a speed in common, brings it up with both ports in Init.
void retrain(Link& link, Retrain cause = Retrain::here) noexcept;

/// Pulls the cable or puts it back, unless that is how it is.
void set_plugged(Link& link, bool plugged) noexcept;

/// Tells the port's node, and the link's extension if it has one.
void announce(NodePort& port, PortChange change) noexcept;

}  // namespace ibdk::sim
