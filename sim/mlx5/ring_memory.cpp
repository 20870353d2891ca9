#include "sim/mlx5/ring_memory.hpp"

namespace ibdk::sim::mlx5 {

RingMemory::RingMemory(const Request& request, std::size_t list_offset, const Geometry& geometry)
    : log_page_size_(hw::log_page_size + geometry.log_page_size) {
    require(log_page_size_ < 64, "the page size is out of range");
    const std::size_t page_size = std::size_t{1} << log_page_size_;
    page_mask_ = page_size - 1;
    start_ = page_size / 64 * geometry.page_offset;
    if (geometry.size == 0)
        return;
    pages_ = request.pages(list_offset, ((start_ + geometry.size - 1) >> log_page_size_) + 1);
    for (const Iova page : pages_)
        require((raw(page) & page_mask_) == 0, "a page of the ring is not aligned to its size");
}

Iova checked_record_address(Iova address) {
    require(raw(address) % sizeof(std::uint32_t) == 0, "the doorbell record is misaligned");
    return address;
}

}  // namespace ibdk::sim::mlx5
