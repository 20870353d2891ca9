#include "apps/perf/samples.hpp"

#include <algorithm>
#include <cmath>

namespace ibdk::perf {
namespace {

constexpr std::uint64_t most_kept = 1 << 20;

double in_us(Clock::Duration time) noexcept {
    return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

Samples::Samples(std::uint64_t expected) {
    kept_.reserve(std::min(expected, most_kept));
}

void Samples::add(Clock::Duration sample) noexcept {
    if ((count_++ & (stride_ - 1)) == 0) {
        if (kept_.size() == most_kept) {
            for (std::size_t index = 0; index < most_kept / 2; ++index)
                kept_[index] = kept_[2 * index];
            kept_.resize(most_kept / 2);
            stride_ *= 2;
        }
        kept_.push_back(sample);
    }
    min_ = std::min(min_, sample);
    max_ = std::max(max_, sample);
    sum_ += in_us(sample);
    sum_of_squares_ += in_us(sample) * in_us(sample);
}

std::optional<Latency> Samples::summary() const {
    if (count_ == 0)
        return std::nullopt;
    std::vector<Clock::Duration> sorted = kept_;
    std::ranges::sort(sorted);
    const auto per_mille = [&](std::size_t rank) {
        return in_us(sorted[(sorted.size() * rank + 999) / 1000 - 1]);
    };
    const double mean = sum_ / count_;
    return Latency{.samples = count_,
                   .min = in_us(min_),
                   .max = in_us(max_),
                   .median = per_mille(500),
                   .mean = mean,
                   .stdev = std::sqrt(std::max(0.0, sum_of_squares_ / count_ - mean * mean)),
                   .p99 = per_mille(990),
                   .p99_9 = per_mille(999)};
}

}  // namespace ibdk::perf
