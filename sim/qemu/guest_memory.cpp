#include "sim/qemu/guest_memory.hpp"

#include "lib/base/fail.hpp"

#include <sys/mman.h>

namespace ibdk::sim::qemu {

void GuestMemory::add(std::uint64_t address, std::uint64_t size, int fd, std::uint64_t offset) {
    void* memory =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
    if (memory == MAP_FAILED)
        fail_errno("cannot map the guest's memory");
    regions_.push_back({address, size, static_cast<std::byte*>(memory)});
}

void GuestMemory::clear() noexcept {
    for (const Region& region : regions_)
        munmap(region.memory, region.size);
    regions_.clear();
}

std::byte* GuestMemory::find(std::uint64_t address, std::size_t size) const noexcept {
    for (const Region& region : regions_) {
        const std::uint64_t offset = address - region.address;
        if (offset < region.size && size <= region.size - offset)
            return region.memory + offset;
    }
    return nullptr;
}

}  // namespace ibdk::sim::qemu
