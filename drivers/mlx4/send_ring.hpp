// A QP's send queue.
#pragma once

#include "drivers/mlx4/send_wqe.hpp"

namespace ibdk::mlx4 {

/// It belongs to its QP's thread; the QP owns the memory.
class SendRing {
public:
    struct Slot {
        std::uint64_t wr_id;
        ibv_wc_opcode opcode;
    };

    SendRing(const WqeBuilder& builder, const connectx::SendGeometry& geometry, std::byte* wqes,
             std::shared_ptr<connectx::DoorbellRegister> doorbell, std::uint32_t qpn);

    WqeBuilder& builder() noexcept { return builder_; }

    std::size_t post(std::span<const Datagram> burst, Refusal& refusal) noexcept;
    std::size_t post(std::span<const SendRequest> burst, Refusal& refusal) noexcept;

    /// Retires the WQE that a CQE names, and the unsignalled ones before it.
    const Slot& complete(std::uint16_t counter) noexcept {
        tail_ += static_cast<std::uint16_t>(counter - tail_) + 1;
        return slots_[counter & (geometry_.entries - 1)];
    }

    /// Forgets everything, and makes every WQE one that hardware ignores on its first lap.
    void reset() noexcept;

private:
    std::byte* wqe(std::uint32_t counter) const noexcept {
        return wqes_ + std::size_t{counter & (geometry_.entries - 1)} * geometry_.stride;
    }

    template <class Request>
    std::size_t post_burst(std::span<const Request> burst, Refusal& refusal) noexcept;
    void hand_over(Wqe& built) noexcept;
    void stamp(std::uint32_t counter) const noexcept;
    bool try_blueflame() noexcept;

    WqeBuilder builder_;
    connectx::SendGeometry geometry_;
    std::byte* wqes_;
    std::shared_ptr<connectx::DoorbellRegister> doorbell_;
    std::uint32_t qpn_;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
    std::vector<Slot> slots_;
};

}  // namespace ibdk::mlx4
