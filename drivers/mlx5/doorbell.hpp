// Telling hardware about new send WQEs.
#pragma once

#include "drivers/mlx5/hw/wqe.hpp"
#include "drivers/mlx5/uar.hpp"
#include "lib/driver/barriers.hpp"

#include <utility>

namespace ibdk::mlx5 {

/// The memory of a send ring, addressed by block counters that run on past its end.
struct SendBlocks {
    std::byte* base;
    std::uint32_t mask;  ///< the number of blocks, less one

    std::byte* block(std::uint32_t counter) const noexcept {
        return base + (counter & mask) * hw::send_block_size;
    }

    /// Segment `index` of the WQE that starts at block `counter`.
    std::byte* segment(std::uint32_t counter, std::size_t index) const noexcept {
        constexpr std::size_t per_block = hw::send_block_size / hw::segment_size;
        return block(counter + index / per_block) + index % per_block * hw::segment_size;
    }
};

/// A plain doorbell is the start of the latest WQE.
inline std::uint64_t doorbell_of(const std::byte* wqe) noexcept {
    std::uint64_t start = 0;
    std::memcpy(&start, wqe, sizeof start);
    return start;
}

/// Rings a register that is not for BlueFlame, and so is not write-combining either.
inline void ring_uncached(connectx::DoorbellRegister& reg, const std::byte* last_wqe) noexcept {
    const std::uint32_t half = std::exchange(reg.offset, reg.offset ^ reg.half_size);
    // The record, before the doorbell that makes hardware read it.
    driver::before_doorbell();
    reg.page.write64(half, doorbell_of(last_wqe));
}

/// Rings for the WQEs that end with the one in blocks [last, end). If that is the only one and
/// fits, the register carries it whole, which saves hardware a read.
inline void ring_through_blueflame(connectx::DoorbellRegister& reg, SendBlocks ring,
                                   std::uint32_t last, std::uint32_t end, bool only_one) noexcept {
    const std::uint32_t half = std::exchange(reg.offset, reg.offset ^ reg.half_size);
    // The record, before the doorbell that makes hardware read it.
    driver::write_combining_fence();
    if (only_one && (end - last) * hw::send_block_size <= reg.half_size) {
        for (std::uint32_t counter = last; counter != end; ++counter)
            reg.page.write_block(half + (counter - last) * hw::send_block_size,
                                 ring.block(counter));
    } else {
        reg.page.write64(half, doorbell_of(ring.block(last)));
    }
    // This doorbell, before the next: left in the combining buffer it could be overtaken.
    driver::write_combining_fence();
}

}  // namespace ibdk::mlx5
