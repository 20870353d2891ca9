// A QP's send queue.
#pragma once

#include "drivers/mlx4/send_wqe.hpp"
#include "lib/connectx/datagram_poster.hpp"

namespace ibdk::mlx4 {

/// It belongs to its QP's thread; the QP owns the memory.
class alignas(RTE_CACHE_LINE_MIN_SIZE) SendRing {
public:
    struct Slot {
        std::uint64_t wr_id;
        ibv_wc_opcode opcode;
    };

    SendRing(const WqeBuilder& builder, const connectx::SendGeometry& geometry, std::byte* wqes,
             std::shared_ptr<connectx::DoorbellRegister> doorbell, std::uint32_t qpn);

    /// Takes note of the attributes that WQEs repeat.
    void remember(const ibv_qp_attr& attr, int mask) noexcept;

    std::size_t post(std::span<const Datagram> burst, Refusal& refusal) noexcept;
    std::size_t post(std::span<const SendRequest> burst, Refusal& refusal) noexcept;

    /// Retires the WQE that a CQE names, and the unsignalled ones before it.
    const Slot& complete(std::uint16_t counter) noexcept {
        tail_ += static_cast<std::uint16_t>(counter - tail_) + 1;
        return slots_[counter & (geometry_.entries - 1)];
    }

    /// Retires the oldest request, which hardware never will. False if there is none.
    bool flush_oldest(WorkCompletion& completion) noexcept {
        if (tail_ == head_)
            return false;
        const Slot& slot = complete(static_cast<std::uint16_t>(tail_));
        completion.wr_id = slot.wr_id;
        completion.opcode = slot.opcode;
        return true;
    }

    /// Forgets everything, and makes every WQE one that hardware ignores on its first lap.
    void reset() noexcept;

private:
    friend connectx::DatagramPoster;

    std::byte* wqe(std::uint32_t counter) const noexcept {
        return wqes_ + std::size_t{counter & (geometry_.entries - 1)} * geometry_.stride;
    }

    std::size_t room() const noexcept { return geometry_.max_wr - (head_ - tail_); }
    void make_way(std::size_t count) const noexcept;
    template <class Isa>
    std::size_t put_run(Isa isa, std::span<const Datagram> burst) noexcept;
    void prepare(const AddressHandle& ah) noexcept;
    Refusal put(const SendRequest& request, std::uint16_t pkey_index = 0) noexcept;
    Refusal put(const Datagram& datagram) noexcept;
    void hand_over(Wqe& built) noexcept;
    template <class Request>
    void ring(std::span<const Request> posted) noexcept;
    bool try_blueflame() noexcept;

    // A plain datagram touches three cache lines of these, and its completion one.
    connectx::PreparedHeader prepared_;
    std::shared_ptr<connectx::DoorbellRegister> doorbell_;
    std::byte* wqes_;
    std::uint32_t qpn_;
    connectx::InstructionSet instructions_ = connectx::choose_instruction_set();
    bool can_prepare_;

    std::unique_ptr<Slot[]> slots_;
    connectx::SendGeometry geometry_;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;

    WqeBuilder builder_;
};

}  // namespace ibdk::mlx4
