// Noticing that firmware has died.
#pragma once

#include "drivers/mlx5/init_segment.hpp"

namespace ibdk::mlx5 {

/// Used under the bus's lock.
class HealthMonitor {
public:
    HealthMonitor(const InitSegment& segment, Clock& clock) noexcept
        : segment_(segment), clock_(clock), next_check_(clock.now() + interval) {}

    /// Why firmware is dead, if it is. Most calls only read the clock.
    std::optional<std::string> check() {
        const Clock::Duration now = clock_.now();
        if (now < next_check_)
            return std::nullopt;
        next_check_ = now + interval;
        if (auto error = segment_.fatal_error())
            return error;

        const std::uint32_t counter = segment_.health_counter();
        misses_ = counter == last_counter_ ? misses_ + 1 : 0;
        last_counter_ = counter;
        if (misses_ >= most_misses)
            return "firmware's health counter has stopped";
        return std::nullopt;
    }

private:
    // Linux looks every two seconds and warns at the third miss. Giving up is graver than a
    // warning, so we wait as long as it does for a command.
    static constexpr Clock::Duration interval = std::chrono::seconds(2);
    static constexpr unsigned most_misses = 30;

    const InitSegment& segment_;
    Clock& clock_;
    Clock::Duration next_check_;
    std::uint32_t last_counter_ = 0;
    unsigned misses_ = 0;
};

}  // namespace ibdk::mlx5
