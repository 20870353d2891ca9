// Control-path messages, through DPDK's log type "ibdk".
#pragma once

#include <fmt/core.h>

namespace ibdk {

enum class LogLevel { error, warning, info, debug };

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept;

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... arguments) noexcept {
    write_log(level, format, fmt::make_format_args(arguments...));
}

}  // namespace ibdk
