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
        return reinterpret_cast<std::byte*>(completion.wr_id);
    }

private:
    std::uint32_t depth_;
    std::size_t largest_mad_;
    Buffer memory_;
    std::shared_ptr<MemoryRegion> region_;
    std::shared_ptr<CompletionQueue> cq_;
    /// Their wr_id is their address. All have the same length and key.
    std::vector<Receive> spare_;
    std::size_t spare_count_ = 0;
    std::uint64_t progress_ = 0;
};

}  // namespace ibdk::mad
