// The receive buffers of QP 0, or of all GSI QPs.
#pragma once

#include <ibdk/buffer.hpp>

#include "lib/mad/port_context.hpp"

namespace ibdk::mad {

class ReceivePool {
public:
    explicit ReceivePool(const PortContext& context);

    const std::shared_ptr<CompletionQueue>& cq() const noexcept { return cq_; }
    std::uint32_t depth() const noexcept { return depth_; }
    std::size_t posted() const noexcept { return depth_ - spare_count_; }

    /// Takes completions. Their buffers are the caller's until the next refill().
    std::size_t poll(std::span<WorkCompletion> out) noexcept;
    void refill(ReceiveQueue& queue) noexcept;
    /// Takes every buffer back from a queue that was reset.
    void reclaim() noexcept;

    /// Once this has grown by depth(), all that the CQ held before has been polled.
    std::uint64_t progress() const noexcept { return progress_; }

    std::byte* grh(const WorkCompletion& completion) const noexcept {
        return buffer(completion.wr_id);
    }

private:
    /// Each MAD starts a cache line, with room for the GRH at the end of the line before.
    std::byte* buffer(std::uint64_t index) const noexcept {
        return memory_.data() + index * (64 + largest_mad_) + 64 - grh_size;
    }
    void add_spare(std::uint64_t index) noexcept;

    std::uint32_t depth_;
    std::size_t largest_mad_;
    Buffer memory_;
    std::shared_ptr<MemoryRegion> region_;
    std::shared_ptr<CompletionQueue> cq_;
    std::vector<Receive> spare_;
    std::size_t spare_count_ = 0;
    std::uint64_t progress_ = 0;
};

}  // namespace ibdk::mad
