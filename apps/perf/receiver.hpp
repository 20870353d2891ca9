// Keeps receives posted, and checks the messages that take them.
#pragma once

#include "apps/perf/endpoint.hpp"

namespace ibdk::perf {

class Receiver {
public:
    /// Fills the receive queues, if the plan's messages need them.
    explicit Receiver(const Endpoint& endpoint);

    /// Takes a burst of completions, and returns how many.
    std::size_t poll();
    const Tally& tally() const noexcept { return tally_; }

private:
    struct Progress {
        std::uint64_t posted = 0;
        std::uint64_t received = 0;
        std::uint64_t expected = 0;  // the next message's number; more than `received` after loss
    };

    void refill(std::size_t lane);
    void verify(std::size_t lane, const WorkCompletion& completion);

    const Endpoint& endpoint_;
    const Plan& plan_;
    std::vector<Progress> lanes_;
    std::vector<Receive> burst_;
    Tally tally_;
};

}  // namespace ibdk::perf
