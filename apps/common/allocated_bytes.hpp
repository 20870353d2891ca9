// For the programs that measure their own memory. They link DPDK themselves.
#pragma once

#include <malloc.h>
#include <rte_lcore.h>
#include <rte_malloc.h>

#include <cstddef>

namespace ibdk::app {

/// What the process has taken from the C library's heap and from DPDK's.
inline std::size_t allocated_bytes() noexcept {
    const struct mallinfo2 heap = mallinfo2();
    std::size_t bytes = heap.uordblks + heap.hblkhd;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        if (rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats) == 0)
            bytes += stats.heap_allocsz_bytes;
    }
    return bytes;
}

}  // namespace ibdk::app
