// Results, in perftest's columns or as JSON.
#pragma once

#include "apps/perf/measure.hpp"

namespace ibdk::perf {

class Report {
public:
    Report(const Station& station, bool json, bool gigabits) noexcept
        : simulated_(station.simulated()),
          hugepages_(station.hugepages()),
          json_(json),
          gigabits_(gigabits) {}

    /// Prints its row at once, unless the report is JSON.
    void add(const Result& result);
    /// Prints the rest. There must be a result.
    void finish() const;

    const Tally& total() const noexcept { return total_; }

private:
    void print_heading(const Result& result) const;
    void print_bandwidth(const Result& result) const;
    void print_summary() const;
    void print_json() const;
    /// Whether every message that arrived was checked and right, and none is missing that should
    /// not be.
    bool verified() const noexcept;

    bool simulated_;
    bool hugepages_;
    bool json_;
    bool gigabits_;
    std::vector<Result> results_;
    Tally total_;
    std::uint64_t lost_ = 0;
    std::optional<std::uint64_t> retransmits_;
};

void print_server_report(const Tally& total, bool json);

}  // namespace ibdk::perf
