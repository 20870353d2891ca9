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

void ReceivePool::add_spare(std::uint64_t index) noexcept {
    spare_[spare_count_++] = {region_->sge({buffer(index), grh_size + largest_mad_}), index};
}

std::size_t ReceivePool::poll(std::span<WorkCompletion> out) noexcept {
    const std::size_t count = cq_->poll_burst(out);
    progress_ += count < out.size() ? depth_ : count;
    for (const WorkCompletion& completion : out.first(count))
        add_spare(completion.wr_id);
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
    spare_count_ = 0;
    for (std::uint32_t index = 0; index < depth_; ++index)
        add_spare(index);
}

}  // namespace ibdk::mad
