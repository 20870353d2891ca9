// This program's own operator new, and its hooks in front of DPDK's heap.
#pragma once

#include <functional>

namespace ibdk::test {

/// Each may be empty. They are called on the main thread only.
struct HeapHooks {
    /// Whether this call of operator new is to fail. It must not allocate.
    std::function<bool()> refuse_new;
    /// Whether this Buffer is to fail.
    std::function<bool()> refuse_buffer;
    std::function<void(const void*)> before_freeing_buffer;
};

/// Calls `hooks` from now on, or none if it is null.
void use_heap_hooks(const HeapHooks* hooks) noexcept;

/// The blocks in use, in both heaps.
long blocks_in_use() noexcept;

}  // namespace ibdk::test
