#include "sim/mlx5/scheduler.hpp"

#include "sim/mlx5/qp.hpp"

#include <algorithm>

namespace ibdk::sim::mlx5 {
namespace {

constexpr Clock::Duration watch_interval = std::chrono::milliseconds(1);

}  // namespace

void Scheduler::wake(Qp& qp) noexcept {
    if (!std::exchange(qp.turn().ready, true))
        ready_.push_back(qp.number());
}

void Scheduler::wake_at(Qp& qp, Clock::Duration time) noexcept {
    Clock::Duration& alarm = qp.turn().alarm;
    if (alarm == Turn::never)
        sleeping_.push_back(qp.number());
    alarm = std::min(alarm, time);
    next_alarm_ = std::min(next_alarm_, time);
}

void Scheduler::watch(Qp& qp) noexcept {
    if (!std::exchange(qp.turn().watched, true))
        watched_.push_back(qp.number());
}

bool Scheduler::step(Clock::Duration now) noexcept {
    if (now >= next_alarm_) [[unlikely]]
        ring_alarms(now);
    if (!watched_.empty()) [[unlikely]]
        poll_watched();
    if (ready_.empty())
        return false;
    running_.swap(ready_);
    for (std::size_t index = 0; index < running_.size(); ++index) {
        // With many QPs taking turns, each has left the cache since its last.
        if (index + 1 < running_.size())
            if (const Qp* next = qps_.find(running_[index + 1]))
                next->prefetch();
        if (Qp* qp = qps_.find(running_[index]); qp != nullptr) {
            qp->turn().ready = false;
            qp->run();
        }
    }
    running_.clear();
    return true;
}

Clock::Duration Scheduler::next_timer(Clock::Duration now) const noexcept {
    if (!ready_.empty())
        return now;
    return watched_.empty() ? next_alarm_ : std::min(next_alarm_, now + watch_interval);
}

void Scheduler::ring_alarms(Clock::Duration now) noexcept {
    next_alarm_ = Turn::never;
    std::erase_if(sleeping_, [&](std::uint32_t number) {
        Qp* qp = qps_.find(number);
        if (qp == nullptr || qp->turn().alarm == Turn::never)
            return true;
        if (qp->turn().alarm > now) {
            next_alarm_ = std::min(next_alarm_, qp->turn().alarm);
            return false;
        }
        qp->turn().alarm = Turn::never;
        wake(*qp);
        return true;
    });
}

void Scheduler::poll_watched() noexcept {
    std::erase_if(watched_, [&](std::uint32_t number) {
        Qp* qp = qps_.find(number);
        if (qp == nullptr)
            return true;
        qp->turn().watched = qp->state() == IBV_QPS_ERR;
        if (qp->turn().watched && qp->has_receives_to_flush())
            wake(*qp);
        return !qp->turn().watched;
    });
}

}  // namespace ibdk::sim::mlx5
