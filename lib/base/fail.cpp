#include "lib/base/fail.hpp"

namespace ibdk {

void throw_error(std::errc code, fmt::string_view format, fmt::format_args arguments) {
    throw Error(code, fmt::vformat(format, arguments));
}

}  // namespace ibdk
