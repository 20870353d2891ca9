// The end that receives, is written, read or counted up, and in a latency test answers.
#pragma once

#include "apps/perf/receiver.hpp"
#include "apps/perf/sender.hpp"
#include "apps/perf/station.hpp"

namespace ibdk::perf {

class Target final : public Peer {
public:
    Target(Station& station, app::Adapters::PortOf where) noexcept
        : station_(station), where_(std::move(where)) {}

    Address open(const Plan& plan, const Address& initiator) override;
    std::size_t poll() override;
    Tally settle(std::uint64_t sent) override;

    /// Of the present measurement, so far.
    Tally tally() const;

private:
    Station& station_;
    app::Adapters::PortOf where_;
    std::optional<Endpoint> endpoint_;
    std::optional<Receiver> receiver_;
    std::optional<Sender> echo_;
};

}  // namespace ibdk::perf
