// Memory that a device may reach.
#pragma once

#include <ibdk/buffer.hpp>
#include <ibdk/pci.hpp>

#include <memory>
#include <mutex>

namespace ibdk::driver {

/// A PCI function with the lock that lets several threads use it.
class Bus {
public:
    explicit Bus(std::unique_ptr<pci::Function> function)
        : function_(std::move(function)),
          name_(function_->name()),
          numa_node_(function_->numa_node()) {}

    /// Recursive, so a driver can also use it for its whole control path.
    [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }
    /// Hold lock() while using it.
    pci::Function& function() noexcept { return *function_; }

    const std::string& name() const noexcept { return name_; }
    int numa_node() const noexcept { return numa_node_; }
    Clock& clock() const noexcept { return function_->clock(); }

private:
    std::unique_ptr<pci::Function> function_;
    std::string name_;
    int numa_node_;
    std::recursive_mutex mutex_;
};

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
