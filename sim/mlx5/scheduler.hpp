// Which QPs have work, and when. An idle QP is in none of its lists and costs nothing.
#pragma once

#include <ibdk/clock.hpp>

#include "sim/mlx5/object_table.hpp"

namespace ibdk::sim::mlx5 {

class Qp;

/// A QP's place in the scheduler's lists.
struct Turn {
    static constexpr Clock::Duration never = Clock::Duration::max();

    bool ready = false;
    bool watched = false;
    Clock::Duration alarm = never;
};

/// The lists hold numbers, so a QP may be destroyed while it is in them.
class Scheduler {
public:
    explicit Scheduler(const ObjectTable<Qp>& qps) noexcept : qps_(qps) {}

    /// Has the QP run in the next step.
    void wake(Qp& qp) noexcept;
    /// Has it run at `time`, or at an earlier one that was asked for.
    void wake_at(Qp& qp, Clock::Duration time) noexcept;
    /// For a QP in the error state. Receives come with no doorbell and must still be flushed, so
    /// its doorbell record is polled until it leaves that state.
    void watch(Qp& qp) noexcept;

    /// Returns whether any QP ran.
    bool step(Clock::Duration now) noexcept;
    Clock::Duration next_timer(Clock::Duration now) const noexcept;

private:
    void ring_alarms(Clock::Duration now) noexcept;
    void poll_watched() noexcept;

    const ObjectTable<Qp>& qps_;
    std::vector<std::uint32_t> ready_;
    std::vector<std::uint32_t> running_;
    std::vector<std::uint32_t> sleeping_;
    std::vector<std::uint32_t> watched_;
    Clock::Duration next_alarm_ = Turn::never;
};

}  // namespace ibdk::sim::mlx5
