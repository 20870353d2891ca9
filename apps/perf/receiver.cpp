#include "apps/perf/receiver.hpp"

#include "apps/perf/pattern.hpp"
#include "lib/base/fail.hpp"

namespace ibdk::perf {

Receiver::Receiver(const Endpoint& endpoint)
    : endpoint_(endpoint), plan_(endpoint.plan()), lanes_(plan_.qps), burst_(plan_.rx_depth) {
    for (std::size_t lane = 0; lane < lanes_.size() && plan_.notifies(); ++lane)
        refill(lane);
}

void Receiver::refill(std::size_t lane) {
    Progress& progress = lanes_[lane];
    const std::size_t count = progress.received + plan_.rx_depth - progress.posted;
    if (count == 0 || tally_.errors != 0)
        return;
    for (std::size_t position = 0; position < count; ++position)
        burst_[position] = {endpoint_.sge(endpoint_.exposed_slot(lane, progress.posted++)), lane};
    ReceiveQueue& queue = endpoint_.lane(lane).receives();
    if (queue.post_receive({burst_.data(), count}) != count)
        fail(std::errc::io_error, "a receive was refused: {}", to_string(queue.refusal()));
}

std::size_t Receiver::poll() {
    std::array<WorkCompletion, 64> burst;
    const auto completions = std::span(burst).first(endpoint_.receive_cq().poll_burst(burst));
    for (const WorkCompletion& completion : completions) {
        Progress& progress = lanes_.at(completion.wr_id);
        if (completion.status != IBV_WC_SUCCESS) {
            tally_.add_error(
                fmt::format("a receive failed: {}", ibdk::to_string(completion.status)));
        } else {
            ++tally_.done;
            if (plan_.verify)
                verify(completion.wr_id, completion);
        }
        ++progress.received;
    }
    // Only now, since a write may land in a slot as soon as enough receives are posted.
    for (const WorkCompletion& completion : completions)
        refill(completion.wr_id);
    return completions.size();
}

void Receiver::verify(std::size_t lane, const WorkCompletion& completion) {
    Progress& progress = lanes_[lane];
    const std::uint32_t wanted = progress.expected;
    const auto skipped =
        static_cast<std::int32_t>(plan_.numbered() ? completion.imm_data - wanted : 0);
    if (skipped < 0 || (skipped > 0 && plan_.reliable())) {
        tally_.add_error(
            fmt::format("message {} arrived when {} was due", completion.imm_data, wanted));
        return;
    }
    const std::uint64_t number = progress.expected + skipped;
    progress.expected = number + 1;

    const std::span<const std::byte> slot = endpoint_.exposed_slot(
        lane, plan_.operation == Operation::write ? number : progress.received);
    if (completion.byte_len != slot.size())
        tally_.add_error(fmt::format("message {} has {} bytes, not {}", number, completion.byte_len,
                                     slot.size()));
    else if (!Pattern(lane, plan_.two_payloads ? number % 2 : number)
                  .matches(slot.last(plan_.size)))
        tally_.add_error(fmt::format("message {} has wrong data", number));
    else
        ++tally_.verified;
}

}  // namespace ibdk::perf
