// Noticing that firmware has died.
#pragma once

#include "drivers/mlx5/init_segment.hpp"

#include <utility>

namespace ibdk::mlx5 {

/// Used under the bus's lock.
class HealthMonitor {
public:
    HealthMonitor(const InitSegment& segment, Clock& clock) noexcept
        : segment_(segment), clock_(clock), last_beat_(clock.now()) {}

    /// Why firmware is dead, if it is. Most calls only read the clock.
    std::optional<std::string> check() {
        const Clock::Duration now = clock_.now();
        if (now < next_check_)
            return std::nullopt;
        next_check_ = now + interval;
        if (auto error = segment_.fatal_error())
            return error;

        const std::uint32_t counter = segment_.health_counter();
        if (std::exchange(last_counter_, counter) != counter)
            last_beat_ = now;
        if (now - last_beat_ >= longest_silence)
            return "firmware's health counter has stopped";
        return std::nullopt;
    }

private:
    static constexpr Clock::Duration interval = std::chrono::milliseconds(100);
    // Linux warns after six seconds. Giving up is graver than a warning, so we wait as long as it
    // does for a command.
    static constexpr Clock::Duration longest_silence = std::chrono::seconds(60);

    const InitSegment& segment_;
    Clock& clock_;
    Clock::Duration next_check_{};
    Clock::Duration last_beat_;
    std::uint32_t last_counter_ = 0;
};

}  // namespace ibdk::mlx5
