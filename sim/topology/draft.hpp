// A topology as its files state it, and the checks that make a Topology of it.
#pragma once

#include "sim/topology/topology.hpp"

#include <fmt/core.h>

#include <unordered_map>

namespace ibdk::sim {

struct Location {
    std::uint32_t file = 0;  ///< in Draft::files
    std::uint32_t line = 0;
};

/// What a node's record says of one of its ports.
struct StatedLink {
    Location where;
    PortId port;
    /// A node's name, or with an '@' an alias of ibsim's for one of its ports.
    std::string peer;
    std::uint8_t peer_port = 0;
    Guid peer_guid{};
    /// As ibnetdiscover found it.
    std::optional<LinkRate> rate;
    /// The best that a netlist lets this end do.
    LinkRate limit;
    /// The file ends in this line, with no line break.
    bool unfinished = false;
};

struct Draft {
    /// Throws Error: "FILE, line N: cause".
    template <class... Args>
    [[noreturn]] void refuse(Location where, fmt::format_string<Args...> cause,
                             Args&&... arguments) const {
        refuse(where, fmt::vformat(cause, fmt::make_format_args(arguments...)));
    }
    [[noreturn]] void refuse(Location where, const std::string& cause) const;
    /// "line N", with the file if it is not that of `from`.
    std::string refer(Location where, Location from) const;

    std::vector<std::string> files;
    std::vector<NodeSpec> nodes;
    std::vector<Location> node_locations;
    std::unordered_map<std::string, NodeId> names;
    std::unordered_map<std::string, PortId> aliases;
    std::vector<StatedLink> links;
    Guid initiated_from{};
};

/// Pairs up the two statements of each link. Throws Error for whatever is missing, stated twice
/// or stated in two ways.
Topology resolve(Draft draft);

}  // namespace ibdk::sim
