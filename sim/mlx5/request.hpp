// One command, as firmware sees it once it has been fetched from its mailboxes.
#pragma once

#include "sim/mlx5/layouts.hpp"

#include <fmt/core.h>

#include <stdexcept>
#include <vector>

namespace ibdk::sim::mlx5 {

using Status = hw::CommandStatus;

/// Ends a command with a status. what() goes into the trace.
class CommandRefused : public std::runtime_error {
public:
    CommandRefused(Status status, std::string_view rule, const std::string& reason)
        : std::runtime_error(reason), status_(status), rule_(rule) {}

    Status status() const noexcept { return status_; }
    /// Not empty if the command is also a violation.
    std::string_view rule() const noexcept { return rule_; }

private:
    Status status_;
    std::string_view rule_;
};

[[noreturn]] void throw_refusal(Status status, std::string_view rule, fmt::string_view format,
                                fmt::format_args arguments);

template <class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> reason, Args&&... arguments) {
    throw_refusal(status, {}, reason, fmt::make_format_args(arguments...));
}

template <class... Args>
[[noreturn]] void refuse_as_violation(std::string_view rule, Status status,
                                      fmt::format_string<Args...> reason, Args&&... arguments) {
    throw_refusal(status, rule, reason, fmt::make_format_args(arguments...));
}

/// Refuses the command as having a bad parameter, unless `condition` holds.
void require(bool condition, std::string_view otherwise);

/// The accessors refuse the command if the driver gave too few bytes, or too little room.
struct Request {
    std::vector<std::byte> input;   ///< at least a CommandIn
    std::vector<std::byte> output;  ///< at least a CommandOut; starts as zeros

    hw::Command opcode() const noexcept { return header().get(hw::CommandIn::opcode); }
    std::uint16_t op_mod() const noexcept { return header().get(hw::CommandIn::op_mod); }
    std::uint32_t object() const noexcept { return header().get(hw::CommandIn::object); }
    const hw::CommandIn& header() const noexcept { return hw::CommandIn::at(input.data()); }

    std::span<const std::byte> in(std::size_t offset, std::size_t length) const;
    std::span<std::byte> out(std::size_t offset, std::size_t length);

    template <class Layout>
    const Layout& in(std::size_t offset = 0) const {
        return Layout::at(in(offset, Layout::size).data());
    }

    template <class Layout>
    Layout& out(std::size_t offset = 0) {
        return Layout::at(out(offset, Layout::size).data());
    }

    /// The page addresses that follow a layout of `offset` bytes.
    std::vector<Iova> pages(std::size_t offset, std::size_t count) const;

    void return_object(std::uint32_t number) noexcept {
        hw::CommandOut::at(output.data()).set(hw::CommandOut::object, number);
    }
};

}  // namespace ibdk::sim::mlx5
