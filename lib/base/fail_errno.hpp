// Inline and without fmt, for the drop-in and the programs that do not link libibdk.
#pragma once

#include <ibdk/error.hpp>

#include <cerrno>
#include <string>
#include <string_view>

namespace ibdk {

/// Reports a failed system call as "`what`: errno's text".
[[noreturn]] inline void fail_errno(std::string_view what) {
    const int code = errno;
    throw Error(static_cast<std::errc>(code),
                std::string(what) + ": " + std::generic_category().message(code));
}

}  // namespace ibdk
