#include "lib/umad/server/port_poller.hpp"

#include <algorithm>

namespace ibdk::umad {
namespace {

/// Idle ports are out of the cache, so a round that has work to do looks at one only.
constexpr std::size_t idle_ports_per_idle_round = 4;
constexpr unsigned rounds_while_busy = 256;

}  // namespace

void PortPoller::reset(std::vector<ServedPort*> ports) {
    ports_ = std::move(ports);
    busy_ = ports_;
    for (ServedPort* port : ports_)
        port->busy_rounds = 1;
}

void PortPoller::mark_busy(ServedPort& port) noexcept {
    // Never allocates: reset() has made room for all.
    if (std::exchange(port.busy_rounds, rounds_while_busy) == 0)
        busy_.push_back(&port);
}

std::size_t PortPoller::poll() noexcept {
    std::size_t work = 0;
    for (ServedPort* port : busy_) {
        const std::size_t done = port->service.poll();
        port->busy_rounds = done != 0 ? rounds_while_busy : port->busy_rounds - 1;
        work += done;
    }
    std::erase_if(busy_, [](const ServedPort* port) { return port->busy_rounds == 0; });
    return work + poll_idle(std::min(work != 0 ? 1 : idle_ports_per_idle_round, ports_.size()));
}

std::size_t PortPoller::poll_idle(std::size_t count) noexcept {
    std::size_t work = 0;
    for (; count != 0; --count) {
        next_ = next_ + 1 < ports_.size() ? next_ + 1 : 0;
        ServedPort& port = *ports_[next_];
        if (const std::size_t done = port.busy_rounds == 0 ? port.service.poll() : 0) {
            mark_busy(port);
            work += done;
        }
    }
    return work;
}

}  // namespace ibdk::umad
