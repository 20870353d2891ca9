#include "lib/mad/mailroom.hpp"

#include <algorithm>

namespace ibdk::mad {

void Mailroom::post_copy(AgentState& agent, Message message) noexcept {
    std::byte* const copy = &copies_[copies_.size() / capacity * count_];
    copy_mad(copy, message.mad);
    message.mad = {copy, message.mad.size()};
    post(agent, message);
}

void Mailroom::post_whole(AgentState& agent, Message message,
                          std::vector<std::byte> bytes) noexcept {
    message.mad = whole_.emplace_back(std::move(bytes));
    post(agent, message);
}

void Mailroom::deliver() noexcept {
    if (count_ == 0)
        return;
    delivering_ = true;
    for (std::size_t first = 0, end = 0; first < count_; first = end) {
        AgentState& agent = *addressees_[first];
        while (end < count_ && addressees_[end] == &agent)
            ++end;
        std::span<Message> rest(&messages_[first], end - first);
        if (agent.owner != nullptr && agent.backlog.empty())
            rest = rest.subspan(std::min(agent.handler(*agent.owner, rest), rest.size()));
        for (const Message& message : rest)
            keep(agent, message);
    }
    count_ = 0;
    whole_.clear();
    tidy();
}

void Mailroom::keep(AgentState& agent, const Message& message) noexcept {
    if (agent.owner == nullptr)
        return;
    if (message.outcome != Outcome::received) {
        ++agent.outstanding;
    } else if (agent.backlog_bytes < agent.config.max_backlog_bytes) {
        agent.backlog_bytes += message.mad.size();
    } else {
        ++counters_.overflows;
        return;
    }
    if (agent.backlog.empty())
        backlogged_.push_back(&agent);
    AgentState::Kept& kept = agent.backlog.emplace_back();
    kept.bytes.assign(message.mad.begin(), message.mad.end());
    kept.message = message;
    kept.message.mad = kept.bytes;
}

std::size_t Mailroom::offer_backlogs() noexcept {
    if (backlogged_.empty()) [[likely]]
        return 0;
    delivering_ = true;
    std::size_t taken = 0;
    for (AgentState* agent : backlogged_)
        taken += offer_backlog(*agent);
    std::erase_if(backlogged_, [](const AgentState* agent) { return agent->backlog.empty(); });
    tidy();
    return taken;
}

std::size_t Mailroom::offer_backlog(AgentState& agent) noexcept {
    std::size_t total = 0;
    while (agent.owner != nullptr && !agent.backlog.empty()) {
        const std::size_t count = std::min(agent.backlog.size(), burst_size);
        // An end on offer is not outstanding, or a handler that sends anew could never take it.
        for (std::size_t index = 0; index < count; ++index) {
            messages_[index] = agent.backlog[index].message;
            agent.outstanding -= messages_[index].outcome != Outcome::received;
        }
        const std::size_t taken =
            std::min(agent.handler(*agent.owner, std::span(messages_.data(), count)), count);
        for (std::size_t index = 0; index < taken; ++index) {
            if (agent.backlog.front().message.outcome == Outcome::received)
                agent.backlog_bytes -= agent.backlog.front().bytes.size();
            agent.backlog.pop_front();
        }
        for (std::size_t index = 0; index < count - taken; ++index)
            agent.outstanding += agent.backlog[index].message.outcome != Outcome::received;
        total += taken;
        if (taken < count)
            break;
    }
    return total;
}

void Mailroom::bury(std::unique_ptr<AgentState> agent) noexcept {
    if (delivering_)
        buried_.push_back(std::move(agent));
    else
        std::erase(backlogged_, agent.get());
}

void Mailroom::tidy() noexcept {
    delivering_ = false;
    if (buried_.empty()) [[likely]]
        return;
    std::erase_if(backlogged_, [](const AgentState* agent) { return agent->owner == nullptr; });
    // A handler may own other agents, whose destructors come back here.
    const auto dead = std::exchange(buried_, {});
}

}  // namespace ibdk::mad
