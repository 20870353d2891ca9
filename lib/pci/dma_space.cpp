#include "lib/pci/dma_space.hpp"

#include <rte_eal.h>
#include <rte_memory.h>

#include <algorithm>

namespace ibdk::vfio {
namespace {

/// Widens a range of DPDK's heap as far as is safe. DPDK gives a hugepage back to the kernel only
/// when no buffer is left in it, so no mapping can outlive its memory.
pci::Pages extent_to_map(std::span<const std::byte> memory) {
    const pci::Pages pages = pci::pages_of(memory);
    const rte_memseg_list* list = rte_mem_virt2memseg_list(memory.data());
    if (list == nullptr || list->external != 0)
        return pages;
    const auto base = reinterpret_cast<std::uintptr_t>(list->base_va);
    if (pages.end > base + list->len)
        return pages;
    // Without hugepages the heap is one block, which stays for as long as the EAL.
    const std::uint64_t unit = rte_eal_has_hugepages() != 0
                                   ? std::min(list->page_sz, pci::huge_page_size)
                                   : pci::huge_page_size;
    return {std::max(pages.begin / unit * unit, base),
            std::min((pages.end + unit - 1) / unit * unit, base + list->len)};
}

}  // namespace

DmaSpace::DmaSpace(Iommu& iommu, std::span<const pci::Pages> valid) : iommu_(iommu) {
    for (const pci::Pages range : valid)
        free_.add(range);
}

Iova DmaSpace::map(std::span<const std::byte> memory, bool writable) {
    if (memory.empty())
        reject("cannot map 0 bytes for DMA");
    const pci::Pages extent = extent_to_map(memory);
    const Key key{extent, writable};

    const std::scoped_lock lock(mutex_);
    auto found = by_memory_.find(key);
    if (found == by_memory_.end()) {
        const std::optional<pci::Pages> iovas = free_.allocate(extent);
        if (!iovas)
            fail(std::errc::not_enough_memory, "the IOMMU has no addresses left for {} KiB",
                 extent.size() / 1024);
        try {
            iommu_.map(extent, iovas->begin, writable);
        } catch (const Error&) {
            free_.add(*iovas);
            throw;
        }
        by_iova_.emplace(iovas->begin, Mapping{key});
        found = by_memory_.emplace(key, iovas->begin).first;
    }
    ++by_iova_.at(found->second).users;
    return Iova{found->second} + (reinterpret_cast<std::uintptr_t>(memory.data()) - extent.begin);
}

void DmaSpace::unmap(Iova iova) noexcept {
    const std::scoped_lock lock(mutex_);
    auto found = by_iova_.upper_bound(raw(iova));
    if (found == by_iova_.begin())
        return;
    auto& [begin, mapping] = *--found;
    const pci::Pages iovas{begin, begin + mapping.key.first.size()};
    if (raw(iova) >= iovas.end || --mapping.users != 0)
        return;
    iommu_.unmap(iovas);
    free_.add(iovas);
    by_memory_.erase(mapping.key);
    by_iova_.erase(found);
}

}  // namespace ibdk::vfio
