// Telling hardware about new send WQEs.
#pragma once

#include "drivers/mlx5/hw/wqe.hpp"
#include "drivers/mlx5/uar.hpp"
#include "lib/driver/barriers.hpp"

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

/// Rings for the WQEs that end with the one in blocks [last, end). If that is the only one and
/// fits, BlueFlame carries it whole, which saves hardware a read.
inline void ring_doorbell(connectx::DoorbellRegister& reg, std::byte* record, SendBlocks ring,
                          std::uint32_t last, std::uint32_t end, bool only_one) noexcept {
    // The WQEs, before the record: hardware may read that at any time.
    driver::publish_be32(record, end & 0xffff);
    // The record, before the doorbell that makes hardware read it.
    if (reg.write_combining)
        driver::write_combining_fence();
    else
        driver::before_doorbell();

    if (reg.blueflame && only_one && (end - last) * hw::send_block_size <= reg.half_size) {
        for (std::uint32_t counter = last; counter != end; ++counter)
            reg.page.write_block(reg.offset + (counter - last) * hw::send_block_size,
                                 ring.block(counter));
    } else {
        std::uint64_t start = 0;
        std::memcpy(&start, ring.block(last), sizeof start);
        reg.page.write64(reg.offset, start);
    }

    // This doorbell, before the next: left in the combining buffer it could be overtaken.
    if (reg.write_combining)
        driver::write_combining_fence();
    reg.offset ^= reg.half_size;
}

}  // namespace ibdk::mlx5
