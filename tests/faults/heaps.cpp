#include "tests/faults/heaps.hpp"

#include <dlfcn.h>
#include <rte_malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace ibdk::test {
namespace {

thread_local const HeapHooks* heap_hooks = nullptr;
std::atomic<long> live_blocks = 0;

void* counted(void* block) noexcept {
    live_blocks += block != nullptr ? 1 : 0;
    return block;
}

void* allocate_block(std::size_t size, std::size_t alignment) {
    void* block = nullptr;
    if ((heap_hooks != nullptr && heap_hooks->refuse_new && heap_hooks->refuse_new()) ||
        posix_memalign(&block, std::max(alignment, sizeof block), size) != 0)
        throw std::bad_alloc();
    return counted(block);
}

void free_block(void* block) noexcept {
    live_blocks -= block != nullptr ? 1 : 0;
    std::free(block);
}

}  // namespace

void use_heap_hooks(const HeapHooks* hooks) noexcept {
    heap_hooks = hooks;
}

long blocks_in_use() noexcept {
    return live_blocks;
}

}  // namespace ibdk::test

using ibdk::test::allocate_block;
using ibdk::test::free_block;
using ibdk::test::heap_hooks;

// The standard's array forms call these. A sanitizer's do not, but then they come in pairs.
void* operator new(std::size_t size) {
    return allocate_block(size, __STDCPP_DEFAULT_NEW_ALIGNMENT__);
}

void* operator new(std::size_t size, std::align_val_t alignment) {
    return allocate_block(size, static_cast<std::size_t>(alignment));
}

void* operator new(std::size_t size, const std::nothrow_t& /*unused*/) noexcept {
    try {
        return operator new(size);
    } catch (const std::bad_alloc&) {
        return nullptr;
    }
}

void operator delete(void* block) noexcept {
    free_block(block);
}

void operator delete(void* block, std::size_t /*size*/) noexcept {
    free_block(block);
}

void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
    free_block(block);
}

void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
    free_block(block);
}

// The dynamic linker finds these before DPDK's own.
void* rte_zmalloc_socket(const char* type, std::size_t size, unsigned align, int socket) {
    static const auto real =
        reinterpret_cast<decltype(&rte_zmalloc_socket)>(dlsym(RTLD_NEXT, "rte_zmalloc_socket"));
    if (heap_hooks != nullptr && heap_hooks->refuse_buffer && heap_hooks->refuse_buffer())
        return nullptr;
    return ibdk::test::counted(real(type, size, align, socket));
}

void rte_free(void* ptr) {
    static const auto real = reinterpret_cast<decltype(&rte_free)>(dlsym(RTLD_NEXT, "rte_free"));
    if (heap_hooks != nullptr && heap_hooks->before_freeing_buffer)
        heap_hooks->before_freeing_buffer(ptr);
    ibdk::test::live_blocks -= ptr != nullptr ? 1 : 0;
    real(ptr);
}
