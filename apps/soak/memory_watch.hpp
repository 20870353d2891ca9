// Whether the process's memory stays flat.
#pragma once

#include <cstddef>

namespace ibdk::soak {

/// Follows the bytes in use in the C library's heap and in DPDK's.
class MemoryWatch {
public:
    /// What pools and queues may still add after the warm-up.
    static constexpr std::size_t allowance = 256 << 10;

    void sample(bool warming_up) noexcept;

    std::size_t warm_bytes() const noexcept { return warm_; }  ///< the most during the warm-up
    std::size_t peak_bytes() const noexcept { return peak_; }  ///< the most ever
    bool flat() const noexcept { return peak_ <= warm_ + allowance; }

private:
    std::size_t warm_ = 0;
    std::size_t peak_ = 0;
};

}  // namespace ibdk::soak
