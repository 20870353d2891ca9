#include "apps/soak/memory_watch.hpp"

#include <malloc.h>
#include <rte_lcore.h>
#include <rte_malloc.h>

#include <algorithm>

namespace ibdk::soak {

void MemoryWatch::sample(bool warming_up) noexcept {
    const struct mallinfo2 heap = mallinfo2();
    std::size_t bytes = heap.uordblks + heap.hblkhd;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        if (rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats) == 0)
            bytes += stats.heap_allocsz_bytes;
    }
    peak_ = std::max(peak_, bytes);
    if (warming_up)
        warm_ = peak_;
}

}  // namespace ibdk::soak
