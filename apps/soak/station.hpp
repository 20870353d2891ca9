// An adapter that both asks and answers.
#pragma once

#include "apps/soak/ledger.hpp"

#include <deque>

namespace ibdk::soak {

class Station {
public:
    Station(const std::shared_ptr<Device>& device, Ledger& ledger);

    /// One for each port. The first carries the traffic.
    std::deque<mad::Service>& services() noexcept { return services_; }
    Port& port() const noexcept { return services_.front().port(); }

    /// Begins a transaction, unless there is no room.
    bool ask(const mad::Address& to) noexcept;

private:
    std::size_t take(std::span<mad::Message> burst) noexcept;

    Ledger& ledger_;
    std::deque<mad::Service> services_;
    mad::Agent agent_;
};

}  // namespace ibdk::soak
