// A QP's send queue.
#pragma once

#include "drivers/mlx5/send_wqe.hpp"
#include "lib/connectx/datagram_poster.hpp"

#include <atomic>
#include <memory>

namespace ibdk::mlx5 {

/// It belongs to its QP's thread; the QP owns the memory.
class alignas(RTE_CACHE_LINE_MIN_SIZE) SendRing {
public:
    /// What is remembered of a WQE, at the index of its first block.
    struct Slot {
        std::uint64_t wr_id;
        std::uint32_t requests;  ///< posted so far, this one included
        std::uint8_t opcode;     ///< an ibv_wc_opcode
        bool is_marker = true;   ///< no request of the application's: the driver's own, or unused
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

    /// Retires the oldest request, which hardware never will. False if there is none.
    bool flush_oldest(WorkCompletion& completion) noexcept;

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
    friend connectx::DatagramPoster;

    std::size_t room() const noexcept { return max_wr_ - (posted_ - completed_); }
    template <class Isa>
    std::size_t put_run(Isa isa, std::span<const Datagram> burst) noexcept;
    void prepare(const AddressHandle& ah) noexcept;
    Refusal put(const SendRequest& request) noexcept;
    Refusal put(const Datagram& datagram) noexcept;
    void ring(std::size_t new_wqes) noexcept;
    void make_way(std::size_t /*count*/) const noexcept {}
    void ring(std::span<const Datagram> posted) noexcept { ring(posted.size()); }

    // A plain datagram touches three cache lines of these, and its completion one.
    connectx::PreparedHeader prepared_;
    std::byte* record_;
    std::shared_ptr<connectx::DoorbellRegister> doorbell_;
    connectx::InstructionSet instructions_ = connectx::choose_instruction_set();
    bool can_prepare_;  // a signature covers the whole WQE
    bool held_ = false;

    SendBlocks ring_;
    std::unique_ptr<Slot[]> slots_;
    std::uint32_t head_ = 0;  // block counters: where the next WQE starts,
    std::uint32_t last_ = 0;  // and where the latest one did
    std::uint32_t posted_ = 0;
    std::uint32_t completed_ = 0;
    std::uint32_t max_wr_;

    std::uint32_t qpn_;
    unsigned forced_flags_;
    const connectx::StaticRates& rates_;
    SendWqeBuilder builder_;
    std::uint32_t held_at_ = 0;
    std::uint32_t flushed_at_ = 0;  // where flush_oldest() last found its slot
    std::shared_ptr<std::atomic<bool>> drained_;
};

}  // namespace ibdk::mlx5
