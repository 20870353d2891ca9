#include "sim/mlx4/request.hpp"

namespace ibdk::sim::mlx4 {
namespace {

Iova checked_mailbox(std::uint64_t address) {
    if (address % hw::mailbox_size != 0)
        refuse_as_violation(rule::command_malformed, Status::bad_parameter,
                            "the mailbox at {:#x} is misaligned", address);
    return Iova{address};
}

}  // namespace

std::span<const std::byte> Request::mailbox() const {
    const std::byte* bytes = dma_.readable(checked_mailbox(immediate()));
    require(bytes != nullptr, "the input mailbox cannot be read");
    return {bytes, hw::mailbox_size};
}

void Request::reply(std::span<const std::byte> bytes) const {
    require(dma_.write(checked_mailbox(hcr_.get(hw::Hcr::out_param)), bytes),
            "the output mailbox cannot be written");
}

}  // namespace ibdk::sim::mlx4
