#include "drivers/mlx5/mailbox_chain.hpp"

#include "drivers/mlx5/hw/command_queue.hpp"

#include <algorithm>

namespace ibdk::mlx5 {

using hw::Mailbox;

Iova MailboxChain::fill(std::span<const std::byte> data, std::uint8_t token) {
    const std::size_t count = (data.size() + Mailbox::data_size - 1) / Mailbox::data_size;
    if (count == 0)
        return Iova{0};
    if (!blocks_ || blocks_->size() < count * Mailbox::alignment)
        blocks_.emplace(bus_, count * Mailbox::alignment);

    for (std::uint32_t number = 0; number < count; ++number) {
        const std::size_t offset = number * Mailbox::alignment;
        Mailbox& block = Mailbox::at(blocks_->data() + offset) = {};
        const auto part = data.first(std::min(data.size(), Mailbox::data_size));
        std::ranges::copy(part, block[Mailbox::data].begin());
        data = data.subspan(part.size());
        if (number + 1 < count)
            block.set(Mailbox::next, blocks_->iova() + offset + Mailbox::alignment);
        block.set(Mailbox::block_number, number).set(Mailbox::token, token);
        // Firmware may check signatures until SET_HCA_CAP turns that off.
        block.set(Mailbox::ctrl_signature, hw::signature_of(block[Mailbox::signed_control]));
        block.set(Mailbox::signature, hw::signature_of(block.bytes()));
    }
    return blocks_->iova();
}

void MailboxChain::read(std::span<std::byte> data) const noexcept {
    for (std::size_t offset = 0; !data.empty(); offset += Mailbox::alignment) {
        const std::size_t length = std::min(data.size(), Mailbox::data_size);
        std::memcpy(data.data(), Mailbox::at(blocks_->data() + offset)[Mailbox::data].data(),
                    length);
        data = data.subspan(length);
    }
}

}  // namespace ibdk::mlx5
