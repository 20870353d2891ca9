// How a process comes to take the place of a host in another's fabric.
#pragma once

#include "sim/fabric/cable_channel.hpp"
#include "sim/topology/topology.hpp"

namespace ibdk::sim {

class AdapterNode;
class Fabric;

/// A host of the other process's fabric, and the channel that leads there.
struct GrantedHost {
    std::unique_ptr<CableChannel> channel;
    NodeSpec node;
    /// The host's ports that have a cable.
    std::vector<std::pair<std::uint8_t, LinkRate>> links;
};

/// Connects, asks for the host and waits for the answer. Throws Error.
GrantedHost request_host(const std::string& socket, const std::string& name);

/// Answers the first record of a channel. Returns the host, or null if it has refused.
AdapterNode* grant_host(Fabric& fabric, CableChannel& channel, const CableChannel::Record& hello);

}  // namespace ibdk::sim
