// Learning about a port from its own subnet management agent.
#pragma once

#include <ibdk/port.hpp>

#include "lib/wire/sm_attributes.hpp"

namespace ibdk::driver {

wire::NodeInfo query_node_info(Port& port);

/// Reads PortInfo and the P_Key and GUID tables. `attr.max_msg_sz` is left for the driver.
PortState query_port_state(Port& port, std::size_t pkey_table_size);

}  // namespace ibdk::driver
