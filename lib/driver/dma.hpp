// Memory that a device may reach.
#pragma once

#include <ibdk/buffer.hpp>

#include "lib/driver/bus.hpp"

namespace ibdk::driver {

/// Keeps someone else's memory mapped. The device must have forgotten it before this goes.
class DmaMapping {
public:
    DmaMapping(Bus& bus, std::span<const std::byte> memory, bool writable);
    ~DmaMapping();
    DmaMapping(const DmaMapping&) = delete;
    DmaMapping& operator=(const DmaMapping&) = delete;

    Iova iova() const noexcept { return iova_; }

private:
    Bus& bus_;
    std::span<const std::byte> memory_;
    Iova iova_{};
};

/// Zeroed whole pages near the device, mapped for it to read and write.
class DmaBuffer {
public:
    DmaBuffer(Bus& bus, std::size_t size);

    std::byte* data() const noexcept { return buffer_.data(); }
    std::size_t size() const noexcept { return buffer_.size(); }
    Iova iova() const noexcept { return mapping_.iova(); }

private:
    Buffer buffer_;
    DmaMapping mapping_;
};

constexpr std::size_t align_up(std::size_t size, std::size_t alignment) noexcept {
    return (size + alignment - 1) / alignment * alignment;
}

}  // namespace ibdk::driver
