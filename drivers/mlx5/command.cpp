#include "drivers/mlx5/command.hpp"

#include "drivers/mlx5/hw/bar.hpp"

#include <fmt/core.h>

namespace ibdk::mlx5 {
namespace {

std::errc kind_of(hw::CommandStatus status) {
    using enum hw::CommandStatus;
    switch (status) {
    case bad_opcode: return std::errc::not_supported;
    case bad_parameter:
    case bad_resource:
    case bad_resource_state:
    case bad_index:
    case bad_qp_state:
    case bad_packet: return std::errc::invalid_argument;
    case resource_busy: return std::errc::device_or_resource_busy;
    case limit_exceeded:
    case no_resources: return std::errc::not_enough_memory;
    default: return std::errc::io_error;
    }
}

}  // namespace

CommandError::CommandError(const std::string& device, hw::Command command,
                           const hw::CommandOut& out)
    : Error(kind_of(out.get(hw::CommandOut::status)),
            fmt::format("{}: firmware refused {}: {} (syndrome {:#x})", device, to_string(command),
                        to_string(out.get(hw::CommandOut::status)),
                        out.get(hw::CommandOut::syndrome))) {}

Command& Command::append(std::span<const std::byte> bytes) {
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
    return *this;
}

Command& Command::append_address(Iova address) {
    std::array<std::byte, sizeof address> entry{};
    wire::store_be64(entry.data(), raw(address));
    return append(entry);
}

Command& Command::append_pages(const driver::DmaBuffer& buffer) {
    for (std::size_t offset = 0; offset < buffer.size(); offset += hw::page_size)
        append_address(buffer.iova() + offset);
    return *this;
}

}  // namespace ibdk::mlx5
