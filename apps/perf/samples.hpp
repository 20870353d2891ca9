// Latencies, and their summary.
#pragma once

#include <ibdk/clock.hpp>

#include <cstdint>
#include <optional>
#include <vector>

namespace ibdk::perf {

/// In microseconds.
struct Latency {
    std::uint64_t samples;
    double min;
    double max;
    double median;
    double mean;
    double stdev;
    double p99;
    double p99_9;
};

/// Takes any number in bounded memory. Beyond a million, the percentiles come from an evenly
/// spaced part of them; the other figures always cover all.
class Samples {
public:
    /// Sets memory aside, so that none is allocated during the measurement.
    explicit Samples(std::uint64_t expected);

    void add(Clock::Duration sample) noexcept;
    std::optional<Latency> summary() const;

private:
    std::vector<Clock::Duration> kept_;
    std::uint64_t stride_ = 1;
    std::uint64_t count_ = 0;
    Clock::Duration min_ = Clock::Duration::max();
    Clock::Duration max_{};
    double sum_ = 0;
    double sum_of_squares_ = 0;
};

}  // namespace ibdk::perf
