#include <ibdk/buffer.hpp>

#include "lib/base/fail.hpp"

#include <rte_malloc.h>

namespace ibdk {

Buffer::Buffer(std::size_t size, int numa_node) : size_(size) {
    constexpr unsigned page_size = 4096;
    if (size == 0)
        return;
    void* memory = rte_zmalloc_socket("ibdk", size, page_size, numa_node);
    if (memory == nullptr && numa_node != any_numa_node)
        memory = rte_zmalloc_socket("ibdk", size, page_size, any_numa_node);
    if (memory == nullptr)
        fail(std::errc::not_enough_memory,
             "DPDK's heap has no room for {} KiB more: reserve more hugepages with "
             "dpdk-hugepages.py, or without them raise the EAL's -m",
             (size + 1023) / 1024);
    data_.reset(static_cast<std::byte*>(memory));
}

void Buffer::Free::operator()(std::byte* data) const noexcept {
    rte_free(data);
}

}  // namespace ibdk
