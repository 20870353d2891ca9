// The performance management agent (IBA 16.1).
#pragma once

#include "lib/wire/pm_attributes.hpp"
#include "sim/fabric/node.hpp"

namespace ibdk::sim {

/// As Node::process_mad(), for a request that is not `reply`.
MadVerdict process_perf_mad(NodePort& in, const wire::PerfMad& request,
                            wire::PerfMad& reply) noexcept;

}  // namespace ibdk::sim
