// A QP's send queue.
#pragma once

#include "drivers/mlx5/send_wqe.hpp"

#include <atomic>
#include <vector>

namespace ibdk::mlx5 {

/// It belongs to its QP's thread; the QP owns the memory.
class SendRing {
public:
    /// What is remembered of a WQE, at the index of its first block.
    struct Slot {
        std::uint64_t wr_id;
        std::uint32_t requests;  ///< posted so far, this one included
        std::uint8_t opcode;     ///< an ibv_wc_opcode
        bool is_marker;          ///< the driver's own, of which the application hears nothing
    };

    struct Placement {
        std::byte* wqes;
        std::byte* record;
        std::shared_ptr<connectx::DoorbellRegister> doorbell;
        std::uint32_t qpn;
        std::uint32_t pdn;
    };

    SendRing(const Hca& hca, const QpConfig& config, const connectx::SendGeometry& geometry,
             Placement placement);

    std::size_t post(std::span<const Datagram> burst, Refusal& refusal) noexcept;
    std::size_t post(std::span<const SendRequest> burst, Refusal& refusal) noexcept;

    /// Retires the WQE that a CQE names, and the unsignalled ones before it.
    const Slot& complete(std::uint16_t counter) noexcept {
        const Slot& slot = slots_[counter & ring_.mask];
        completed_ = slot.requests;
        if (slot.is_marker) [[unlikely]]
            drained_->store(true, std::memory_order_release);
        return slot;
    }

    bool scatter(std::uint16_t counter, std::span<const std::byte> data) const noexcept {
        return builder_.scatter(counter, data);
    }

    /// Keeps later requests from hardware until release(). Returns a flag that turns true once
    /// the earlier ones have completed. The ring has room for one drain at a time.
    std::shared_ptr<const std::atomic<bool>> hold();
    bool draining() const noexcept { return drained_ && !drained_->load(); }
    void release() noexcept;

    /// Forgets everything, as hardware does in RESET.
    void reset() noexcept;

private:
    std::size_t room() const noexcept { return max_wr_ - (posted_ - completed_); }
    std::size_t put_plain(std::span<const Datagram> burst) noexcept;
    Refusal put(const SendRequest& request) noexcept;
    void ring(std::size_t new_wqes) noexcept;

    SendBlocks ring_;
    std::vector<Slot> slots_;
    std::uint32_t head_ = 0;  // block counters: where the next WQE starts,
    std::uint32_t last_ = 0;  // and where the latest one did
    std::uint32_t posted_ = 0;
    std::uint32_t completed_ = 0;
    std::uint32_t max_wr_;
    std::uint32_t qpn_;
    unsigned forced_flags_;
    bool plain_datagrams_;  // put_plain() may be used
    bool held_ = false;
    std::byte* record_;
    std::shared_ptr<connectx::DoorbellRegister> doorbell_;
    const connectx::StaticRates& rates_;

    SendWqeBuilder builder_;
    std::uint32_t held_at_ = 0;
    std::shared_ptr<std::atomic<bool>> drained_;
};

}  // namespace ibdk::mlx5
