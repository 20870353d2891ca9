// The "/ibdk" commands of DPDK's telemetry socket.
#pragma once

#include <ibdk/poll.hpp>

#include <future>

namespace ibdk::telemetry {

void register_commands();

/// Asks for a set of counters, on the telemetry thread and without waiting for them.
using Request = std::function<std::future<Counters>()>;

/// Lists `name` for as long as the result is held. Throws Error if the name is taken.
std::shared_ptr<void> add_source(const std::string& name, Request request);

}  // namespace ibdk::telemetry
