// Throwing an Error with a formatted message.
#pragma once

#include <ibdk/error.hpp>

#include "lib/base/fail_errno.hpp"

#include <fmt/core.h>

namespace ibdk {

[[noreturn]] void throw_error(std::errc code, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(std::errc code, fmt::format_string<Args...> format, Args&&... arguments) {
    throw_error(code, format, fmt::make_format_args(arguments...));
}

/// Refuses bad input.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... arguments) {
    throw_error(std::errc::invalid_argument, format, fmt::make_format_args(arguments...));
}

}  // namespace ibdk
