// ACCESS_REG: firmware's registers.
#pragma once

#include "sim/fabric/adapter_node.hpp"
#include "sim/mlx5/capabilities.hpp"

namespace ibdk::sim::mlx5 {

void access_register(AdapterNode& node, Settings& settings, Request& request);

}  // namespace ibdk::sim::mlx5
