// A WQE where it lies in host memory, and the buffers that it names.
#pragma once

#include "sim/mlx5/memory_keys.hpp"
#include "sim/mlx5/ring_memory.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

namespace ibdk::sim::mlx5 {

/// The part of a RingMemory that holds one queue's WQEs.
struct WqeArea {
    Dma* dma = nullptr;
    const RingMemory* memory = nullptr;
    std::uint32_t start = 0;
    std::uint32_t size = 0;  ///< a power of two
};

/// Lasts no longer than the step. What cannot be read is reported, and reads as zeros.
class WqeView {
public:
    /// `offset` may have run past the area any number of times.
    WqeView(const WqeArea& area, std::uint32_t offset, unsigned segments) noexcept
        : area_(area), offset_(offset), segments_(segments), start_(locate(0)) {}

    unsigned segments() const noexcept { return segments_; }
    void set_segments(unsigned segments) noexcept { segments_ = segments; }

    /// `Segment` must not cross a block of 64 bytes.
    template <class Segment>
    const Segment& at(unsigned segment) const noexcept {
        return Segment::at(from(segment * hw::segment_size).data());
    }

    void copy(std::size_t offset, std::span<std::byte> out) const noexcept;
    bool equals(std::size_t offset, std::span<const std::byte> bytes) const noexcept;
    /// hw::signature_of() the whole WQE.
    std::uint8_t signature() const noexcept;

private:
    /// The bytes from `offset` to the end of their page or of the area.
    std::span<const std::byte> from(std::size_t offset) const noexcept {
        if (offset < start_.size()) [[likely]]
            return start_.subspan(offset);
        return locate_again(offset);
    }

    std::span<const std::byte> locate(std::size_t offset) const noexcept {
        static constexpr std::array<std::byte, hw::send_block_size> zeros{};
        offset = (offset_ + offset) & (area_.size - 1);
        const Iova iova = area_.memory->at(area_.start + offset);
        const std::byte* found = area_.dma->readable(iova);
        if (found == nullptr) [[unlikely]]
            return std::span(zeros).subspan(offset % zeros.size());
        return {found, std::min(Dma::page_room(iova), area_.size - offset)};
    }

    std::span<const std::byte> locate_again(std::size_t offset) const noexcept;

    const WqeArea& area_;
    std::uint32_t offset_;
    unsigned segments_;
    std::span<const std::byte> start_;
};

/// The data segments of a WQE, from segment `first` to its end.
class ScatterList {
public:
    struct Extent {
        std::uint64_t length = 0;
        bool has_inline = false;
        bool fits = true;  ///< false if inline data runs past the WQE
    };

    /// `wqe` outlives it.
    ScatterList(const WqeView& wqe, unsigned first) noexcept : wqe_(wqe), first_(first) {}

    /// Of a send WQE.
    Extent measure() const noexcept {
        if (const std::uint32_t length = first_length();
            length != 0 && first_ + 1 == wqe_.segments()) [[likely]]
            return {.length = length};
        return measure_all();
    }

    ibv_wc_status gather(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                         std::span<std::byte> out) const noexcept {
        if (offset + out.size() > first_length())
            return gather_all(keys, user, offset, out);
        return status_of(keys.read(access(first_, user, Right::local_read, offset), out));
    }

    /// The list ends early at hw::invalid_lkey.
    ibv_wc_status scatter(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                          std::span<const std::byte> data) const noexcept {
        if (offset + data.size() > first_length())
            return scatter_all(keys, user, offset, data);
        return status_of(keys.write(access(first_, user, Right::local_write, offset), data));
    }

    /// What scatter() would return for `length` bytes at the start.
    ibv_wc_status check(MemoryKeys& keys, KeyUser user, std::size_t length) const noexcept;

private:
    static ibv_wc_status status_of(bool allowed) noexcept {
        return allowed ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
    }

    /// Most lists are one ordinary buffer. Returns 0 if this one does not start with such.
    std::uint32_t first_length() const noexcept {
        if (first_ >= wqe_.segments())
            return 0;
        const auto& segment = wqe_.at<hw::DataSegment>(first_);
        const std::uint32_t count = segment.get(hw::DataSegment::byte_count);
        const bool ordinary = (count & hw::InlineHeader::is_inline.mask) == 0 &&
                              segment.get(hw::DataSegment::lkey) != hw::invalid_lkey;
        return ordinary ? count : 0;
    }

    KeyAccess access(unsigned number, KeyUser user, Right right,
                     std::uint64_t offset) const noexcept {
        const auto& segment = wqe_.at<hw::DataSegment>(number);
        return {user, right, segment.get(hw::DataSegment::lkey),
                segment.get(hw::DataSegment::addr) + offset};
    }

    Extent measure_all() const noexcept;
    ibv_wc_status gather_all(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                             std::span<std::byte> out) const noexcept;
    ibv_wc_status scatter_all(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                              std::span<const std::byte> data) const noexcept;
    template <class Store>
    ibv_wc_status walk(KeyUser user, std::uint64_t offset, std::size_t length,
                       Store store) const noexcept;

    const WqeView& wqe_;
    unsigned first_;
};

}  // namespace ibdk::sim::mlx5
