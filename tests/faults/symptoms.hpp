// What the drivers say of a broken adapter.
#pragma once

#include <ibdk/sim.hpp>

#include <gmock/gmock.h>
#include <rte_log.h>

namespace ibdk::test {

/// Matches the message of an error that names the adapter and what has happened to it.
inline testing::Matcher<const std::string&> tells_of(sim::Breakdown breakdown) {
    constexpr std::array causes{
        "refuse",
        "did not finish|in vain|health counter has stopped",
        // Only the answer to QUERY_FW tells where an mlx4 reports its errors.
        "hardware fatal error|catastrophic error|finish QUERY_FW|critical temperature",
        "does not answer on PCI",
    };
    return testing::AllOf(testing::HasSubstr("sim0"),
                          testing::ContainsRegex(causes.at(raw(breakdown))));
}

/// Keeps the log quiet while it lives, since these tests make thousands of errors on purpose.
struct QuietLog {
    QuietLog() noexcept { rte_log_set_global_level(RTE_LOG_CRIT); }
    ~QuietLog() { rte_log_set_global_level(level); }
    QuietLog(const QuietLog&) = delete;
    QuietLog& operator=(const QuietLog&) = delete;

    std::uint32_t level = rte_log_get_global_level();
};

}  // namespace ibdk::test
