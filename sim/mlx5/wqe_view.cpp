#include "sim/mlx5/wqe_view.hpp"

#include "sim/mlx5/limits.hpp"

#include <algorithm>

namespace ibdk::sim::mlx5 {
namespace {

using hw::DataSegment;
using hw::InlineHeader;

constexpr std::uint32_t two_gib = 1U << 31;

std::uint64_t length_of(const DataSegment& segment) noexcept {
    const std::uint32_t count = segment.get(DataSegment::byte_count) & (two_gib - 1);
    return count != 0 ? count : two_gib;
}

/// One data segment of a send WQE, or one run of inline data.
struct Piece {
    explicit Piece(const DataSegment& segment) noexcept {
        const InlineHeader& header = InlineHeader::at(segment.bytes().data());
        is_inline = header.get(InlineHeader::is_inline);
        length = is_inline ? header.get(InlineHeader::byte_count) : length_of(segment);
        if (is_inline)
            segments = (InlineHeader::size + length + hw::segment_size - 1) / hw::segment_size;
    }

    bool is_inline = false;
    std::uint64_t length = 0;
    unsigned segments = 1;
};

}  // namespace

const std::byte* WqeArea::locate(std::uint32_t offset, unsigned segments,
                                 std::size_t length) const noexcept {
    const Iova iova = memory_.at(start_ + offset);
    if (length > Dma::page_room(iova) || length > size_ - offset)
        return assemble(offset, segments);
    const std::byte* found = window_.open(dma_, offset, iova, size_ - offset);
    return found != nullptr ? found : assemble(offset, 0);
}

const std::byte* WqeArea::assemble(std::uint32_t offset, unsigned segments) const noexcept {
    assembled_.resize(limits::send_wqe_size);
    std::span<std::byte> left = std::span(assembled_).first(segments * hw::segment_size);
    while (!left.empty()) {
        const Iova iova = memory_.at(start_ + offset);
        const auto part =
            left.first(std::min({left.size(), Dma::page_room(iova), std::size_t{size_} - offset}));
        if (!dma_.read(iova, part))
            break;
        offset = (offset + part.size()) & (size_ - 1);
        left = left.subspan(part.size());
    }
    // Zeros stand for what could not be read, and for what lies beyond the WQE.
    std::fill(left.data(), assembled_.data() + assembled_.size(), std::byte{});
    return assembled_.data();
}

ScatterList::Extent ScatterList::measure_all() const noexcept {
    Extent extent;
    unsigned next = first_;
    while (next < wqe_.segments()) {
        const Piece piece(wqe_.at<DataSegment>(next));
        extent.length += piece.length;
        extent.has_inline = extent.has_inline || piece.is_inline;
        next += piece.segments;
    }
    extent.fits = next == wqe_.segments();
    return extent;
}

ibv_wc_status ScatterList::gather_all(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                                      std::span<std::byte> out) const noexcept {
    for (unsigned next = first_; next < wqe_.segments();) {
        const Piece piece(wqe_.at<DataSegment>(next));
        if (offset >= piece.length) {
            offset -= piece.length;
            next += piece.segments;
            continue;
        }
        const auto part = out.first(std::min<std::uint64_t>(out.size(), piece.length - offset));
        if (piece.is_inline)
            std::memcpy(part.data(),
                        &wqe_.bytes()[next * hw::segment_size + InlineHeader::size + offset],
                        part.size());
        else if (!keys.read(access(next, user, Right::local_read, offset), part))
            return IBV_WC_LOC_PROT_ERR;
        out = out.subspan(part.size());
        if (out.empty())
            return IBV_WC_SUCCESS;
        offset = 0;
        next += piece.segments;
    }
    return IBV_WC_LOC_LEN_ERR;
}

template <class Store>
ibv_wc_status ScatterList::walk(KeyUser user, std::uint64_t offset, std::size_t length,
                                Store store) const noexcept {
    std::size_t done = 0;
    for (unsigned next = first_; next < wqe_.segments(); ++next) {
        const DataSegment& segment = wqe_.at<DataSegment>(next);
        if (segment.get(DataSegment::lkey) == hw::invalid_lkey)
            break;
        const std::uint64_t size = length_of(segment);
        if (offset >= size) {
            offset -= size;
            continue;
        }
        const std::size_t part = std::min<std::uint64_t>(length - done, size - offset);
        if (!store(access(next, user, Right::local_write, offset), done, part))
            return IBV_WC_LOC_PROT_ERR;
        done += part;
        if (done == length)
            return IBV_WC_SUCCESS;
        offset = 0;
    }
    return IBV_WC_LOC_LEN_ERR;
}

ibv_wc_status ScatterList::scatter_all(MemoryKeys& keys, KeyUser user, std::uint64_t offset,
                                       std::span<const std::byte> data) const noexcept {
    return walk(user, offset, data.size(),
                [&](const KeyAccess& buffer, std::size_t from, std::size_t length) {
                    return keys.write(buffer, data.subspan(from, length));
                });
}

ibv_wc_status ScatterList::check(MemoryKeys& keys, KeyUser user,
                                 std::size_t length) const noexcept {
    return walk(user, 0, length,
                [&](const KeyAccess& buffer, std::size_t /*from*/, std::size_t part) {
                    return keys.permits(buffer, part);
                });
}

}  // namespace ibdk::sim::mlx5
