#include "apps/perf/target.hpp"

#include "apps/perf/pattern.hpp"

namespace ibdk::perf {

using namespace std::chrono_literals;

Address Target::open(const Plan& plan, const Address& initiator) {
    echo_.reset();
    receiver_.reset();
    endpoint_.emplace(where_, plan);
    if (plan.operation == Operation::read)
        for (std::size_t lane = 0; lane < plan.qps; ++lane)
            for (std::size_t slot = 0; slot < plan.exposed_slots(); ++slot)
                Pattern(lane, slot).fill(endpoint_->exposed_slot(lane, slot));
    receiver_.emplace(*endpoint_);
    endpoint_->connect(initiator);
    if (plan.latency && plan.notifies())
        echo_.emplace(*endpoint_);
    return endpoint_->address();
}

std::size_t Target::poll() {
    if (!receiver_)
        return 0;
    std::size_t work = 0;
    for (std::size_t taken = 0; (taken = receiver_->poll()) != 0 && work < max_depth;)
        work += taken;
    if (echo_) {
        work += echo_->post(receiver_->tally().done, {});
        work += echo_->poll({});
    }
    return work;
}

Tally Target::settle(std::uint64_t sent) {
    if (receiver_ && endpoint_->plan().notifies()) {
        const Plan& plan = endpoint_->plan();
        const Clock::Duration patience = plan.lossy && !plan.reliable() ? 5ms : 1s;
        Clock::Duration last_arrival = station_.now();
        while (receiver_->tally().done < sent && receiver_->tally().errors == 0) {
            const Clock::Duration now = station_.turn(false);
            if (poll() != 0)
                last_arrival = now;
            else if (now - last_arrival > patience)
                break;
        }
    }
    return tally();
}

Tally Target::tally() const {
    if (!receiver_)
        return {};
    Tally tally = receiver_->tally();
    if (echo_)
        tally.add_errors_of(echo_->tally());
    if (endpoint_->plan().operation == Operation::atomic)
        for (std::size_t lane = 0; lane < endpoint_->plan().qps; ++lane)
            tally.done +=
                *reinterpret_cast<const std::uint64_t*>(endpoint_->exposed_slot(lane, 0).data());
    return tally;
}

}  // namespace ibdk::perf
