// Memory from DPDK's heap. Any thread may allocate and free it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace ibdk {

inline constexpr int any_numa_node = -1;

/// Zeroed, page-aligned memory, on hugepages when the EAL has them. It must not outlive the EAL.
class Buffer {
public:
    Buffer() noexcept = default;
    /// Prefers `numa_node`, and takes another if that one has no room. Throws Error.
    explicit Buffer(std::size_t size, int numa_node = any_numa_node);

    std::byte* data() const noexcept { return data_.get(); }
    std::size_t size() const noexcept { return data_ ? size_ : 0; }
    std::span<std::byte> bytes() const noexcept { return {data(), size()}; }

private:
    struct Free {
        void operator()(std::byte* data) const noexcept;
    };

    std::unique_ptr<std::byte, Free> data_;
    std::size_t size_ = 0;
};

}  // namespace ibdk
