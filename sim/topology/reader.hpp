// Topology files: what ibnetdiscover prints, and ibsim's netlists, which extend that.
#pragma once

#include "sim/topology/topology.hpp"

namespace ibdk::sim {

/// Limits, well above what a subnet of 49,151 LIDs can have.
inline constexpr std::size_t max_topology_nodes = 250'000;
inline constexpr std::size_t max_topology_ports = 2'000'000;

/// Reads a file, or generates what "fat-tree:..." asks for. Throws Error with the line and the
/// cause of the first problem.
Topology load_topology(const std::string& source);

}  // namespace ibdk::sim
