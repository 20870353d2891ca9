// From service level to virtual lane.
#pragma once

#include "sim/fabric/node_port.hpp"

namespace ibdk::sim {

/// PortInfo:VLCap for VL 0 to 7.
inline constexpr std::uint8_t vl_capability = 4;

inline constexpr unsigned no_lane = 15;

/// The data VL that `table`, as in wire::SlToVlTable, gives `sl`; or no_lane if `out` does not
/// operate that lane. VL 15 in a table is how a subnet manager bars a service level.
inline unsigned lane_for(std::uint64_t table, unsigned sl, const NodePort& out) noexcept {
    const unsigned vl = table >> (60 - 4 * sl) & 0xf;
    const unsigned operational = 1U << out.info.get(wire::PortInfo::operational_vls) >> 1;
    return vl < operational ? vl : no_lane;
}

}  // namespace ibdk::sim
