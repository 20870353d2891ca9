#include "lib/mad/receive_pool.hpp"

#include <algorithm>

namespace ibdk::mad {

ReceivePool::ReceivePool(const PortContext& context)
    : depth_(context.config.receive_depth),
      largest_mad_(context.largest_mad),
      memory_(depth_ * (64 + largest_mad_), context.device->info().numa_node),
      region_(context.pd->register_memory(memory_.bytes(), IBV_ACCESS_LOCAL_WRITE)),
      cq_(context.device->create_cq(depth_)),
      spare_(depth_) {
    reclaim();
}

std::size_t ReceivePool::poll(std::span<WorkCompletion> out) noexcept {
    const std::size_t count = cq_->poll_burst(out);
    progress_ += count < out.size() ? depth_ : count;
    Receive* spare = spare_.data() + spare_count_;
    for (const WorkCompletion& completion : out.first(count)) {
        spare->buffer.addr = spare->wr_id = completion.wr_id;
        ++spare;
    }
    spare_count_ += count;
    return count;
}

void ReceivePool::refill(ReceiveQueue& queue) noexcept {
    if (spare_count_ == 0)
        return;
    const std::span<const Receive> spare(spare_.data(), spare_count_);
    const std::size_t taken = queue.post_receive(spare);
    if (taken != 0)
        std::ranges::copy(spare.subspan(taken), spare_.begin());
    spare_count_ -= taken;
}

void ReceivePool::reclaim() noexcept {
    // Each MAD starts a cache line, with room for the GRH at the end of the line before.
    std::byte* buffer = memory_.data() + 64 - grh_size;
    for (Receive& spare : spare_) {
        spare = {region_->sge({buffer, grh_size + largest_mad_}),
                 reinterpret_cast<std::uintptr_t>(buffer)};
        buffer += 64 + largest_mad_;
    }
    spare_count_ = depth_;
}

}  // namespace ibdk::mad
