#include "lib/driver/dma.hpp"

namespace ibdk::driver {

DmaMapping::DmaMapping(Bus& bus, std::span<const std::byte> memory, bool writable)
    : bus_(bus), memory_(memory) {
    const auto lock = bus.lock();
    iova_ = bus.function().map_dma(memory, writable);
}

DmaMapping::~DmaMapping() {
    const auto lock = bus_.lock();
    bus_.function().unmap_dma(memory_, iova_);
}

DmaBuffer::DmaBuffer(Bus& bus, std::size_t size)
    : buffer_(align_up(size, pci::Function::page_size), bus.numa_node()),
      mapping_(bus, buffer_.bytes(), true) {}

}  // namespace ibdk::driver
