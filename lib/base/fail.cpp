#include "lib/base/fail.hpp"

#include <cerrno>

namespace ibdk {

void throw_error(std::errc code, fmt::string_view format, fmt::format_args arguments) {
    throw Error(code, fmt::vformat(format, arguments));
}

void fail_errno(std::string_view what) {
    const int code = errno;
    fail(static_cast<std::errc>(code), "{}: {}", what, std::generic_category().message(code));
}

}  // namespace ibdk
