// The exception of the control path. The data path throws nothing.
#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace ibdk {

/// `what()` is one line for a person: the operation, the cause and, where known, the remedy.
class Error : public std::runtime_error {
public:
    Error(std::errc code, const std::string& message) : std::runtime_error(message), code_(code) {}

    /// The kind of failure: `invalid_argument` for bad input, `not_supported` for a capability
    /// that the adapter lacks, `timed_out`, `not_enough_memory`, `io_error` and so on.
    std::errc code() const noexcept { return code_; }

private:
    std::errc code_;
};

}  // namespace ibdk
