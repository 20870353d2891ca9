#include "lib/base/log.hpp"

// With core.h alone, clang looks in libfmt for a function that g++ gave another name.
#include <fmt/format.h>
#include <rte_log.h>

#include <algorithm>
#include <array>

namespace ibdk {

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept {
    static const int type = rte_log_register_type_and_pick_level("ibdk", RTE_LOG_WARNING);
    constexpr std::array dpdk_levels{RTE_LOG_ERR, RTE_LOG_WARNING, RTE_LOG_INFO, RTE_LOG_DEBUG};
    const std::uint32_t dpdk_level = dpdk_levels[static_cast<std::size_t>(level)];
    if (!rte_log_can_log(type, dpdk_level))
        return;
    // A fixed buffer, because running out of memory is among the things to report.
    std::array<char, 1024> line{};
    try {
        fmt::vformat_to_n(line.data(), line.size() - 1, format, arguments);
    } catch (...) {
        // An argument could not be formatted. The bare text still says what happened.
        line = {};
        std::copy_n(format.data(), std::min(format.size(), line.size() - 1), line.data());
    }
    rte_log(dpdk_level, type, "ibdk: %s\n", line.data());
}

}  // namespace ibdk
