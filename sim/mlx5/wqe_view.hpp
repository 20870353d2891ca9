// A WQE where it lies in host memory, and the buffers that it names.
#pragma once

#include "sim/mlx5/memory_keys.hpp"
#include "sim/mlx5/ring_memory.hpp"

#include <infiniband/verbs.h>

namespace ibdk::sim::mlx5 {

/// The part of a RingMemory that holds one queue's WQEs.
struct WqeArea {
    Dma* dma = nullptr;
    const RingMemory* memory = nullptr;
    std::uint32_t start = 0;
    std::uint32_t size = 0;  ///< a power of two
};

/// Reads memory anew on each call. What cannot be read is reported, and reads as zeros.
class WqeView {
public:
    /// `offset` may have run past the area any number of times.
    WqeView(const WqeArea& area, std::uint32_t offset, unsigned segments) noexcept
        : area_(area), offset_(offset), segments_(segments) {}

    unsigned segments() const noexcept { return segments_; }

    /// `Segment` must not cross a block of 64 bytes.
    template <class Segment>
    const Segment& at(unsigned segment) const noexcept {
        return Segment::at(byte(segment * hw::segment_size));
    }

    void copy(std::size_t offset, std::span<std::byte> out) const noexcept;
    /// hw::signature_of() the first `segments`.
    std::uint8_t signature(unsigned segments) const noexcept;

private:
    const std::byte* byte(std::size_t offset) const noexcept {
        static constexpr std::array<std::byte, hw::send_block_size> zeros{};
        const std::byte* found = area_.dma->readable(
            area_.memory->at(area_.start + ((offset_ + offset) & (area_.size - 1))));
        return found != nullptr ? found : zeros.data();
    }

    const WqeArea& area_;
    std::uint32_t offset_;
    unsigned segments_;
};

/// The data segments of a WQE, from segment `first` to its end.
class ScatterList {
public:
    struct Extent {
        std::uint64_t length = 0;
        bool has_inline = false;
        bool fits = true;  ///< false if inline data runs past the WQE
    };

    ScatterList(const WqeView& wqe, unsigned first) noexcept : wqe_(wqe), first_(first) {}

    /// Of a send WQE.
    Extent measure() const noexcept;
    ibv_wc_status gather(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                         std::span<std::byte> out) const noexcept;

    /// The list ends early at hw::invalid_lkey.
    ibv_wc_status scatter(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                          std::span<const std::byte> data) const noexcept;
    /// What scatter() would return for `length` bytes at the start.
    ibv_wc_status check(MemoryKeys& keys, KeyUser user, std::size_t length) const noexcept;

private:
    template <class Store>
    ibv_wc_status walk(KeyUser user, std::uint64_t offset, std::size_t length,
                       Store store) const noexcept;

    WqeView wqe_;
    unsigned first_;
};

}  // namespace ibdk::sim::mlx5
