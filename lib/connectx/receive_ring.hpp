// A QP's own receive queue.
#pragma once

#include "lib/connectx/receive_geometry.hpp"
#include "lib/connectx/scatter_list.hpp"
#include "lib/driver/barriers.hpp"

#include <vector>

namespace ibdk::connectx {

/// A cyclic ring whose WQEs complete in order. It belongs to its QP's thread; the QP owns the
/// memory.
class ReceiveRing {
public:
    ReceiveRing(const ReceiveGeometry& geometry, std::byte* wqes, std::byte* record,
                std::uint32_t qpn)
        : geometry_(geometry), wqes_(wqes), record_(record), qpn_(qpn), wr_ids_(geometry.entries) {}

    template <class Request>
    std::size_t post(std::span<const Request> burst, Refusal& refusal) noexcept {
        // Copies, because stores to the ring could otherwise alias the members.
        const ReceiveGeometry geometry = geometry_;
        std::byte* const wqes = wqes_;
        std::uint64_t* const wr_ids = wr_ids_.data();
        const std::uint32_t first = head_;

        const std::size_t most =
            std::min<std::size_t>(burst.size(), geometry.entries - (first - tail_));
        std::size_t count = 0;
        for (; count < most && sges_of(burst[count]).size() <= geometry.max_sge; ++count) {
            const std::uint32_t index = (first + count) & (geometry.entries - 1);
            std::byte* const wqe = wqes + std::size_t{index} * geometry.stride;
            const std::size_t used = write_receive_list(wqe + geometry.header_size,
                                                        geometry.max_sge, sges_of(burst[count]));
            if (geometry.header_size != 0) [[unlikely]]
                sign(wqe, used, static_cast<std::uint16_t>(first + count));
            wr_ids[index] = burst[count].wr_id;
        }
        if (count < burst.size())
            refusal = count < most ? Refusal::too_many_sges : Refusal::queue_full;
        if (count != 0) {
            head_ = first + count;
            // The WQEs, before the record that shows them to hardware.
            driver::publish_be32(record_, head_ & 0xffff);
        }
        return count;
    }

    /// Retires the oldest WQE, and returns its wr_id.
    std::uint64_t complete() noexcept { return wr_ids_[tail_++ & (geometry_.entries - 1)]; }

    /// Copies to the oldest WQE's buffers, and returns whether the data fitted.
    bool scatter(std::span<const std::byte> data) const noexcept {
        const std::size_t index = tail_ & (geometry_.entries - 1);
        return scatter_receive(wqes_ + index * geometry_.stride + geometry_.header_size,
                               geometry_.max_sge, data);
    }

    void reset() noexcept {
        head_ = tail_ = 0;
        driver::publish_be32(record_, 0);
    }

private:
    /// As rdma-core's set_sig_seg(): over the header and the used entries, the QPN and the index.
    void sign(std::byte* wqe, std::size_t used, std::uint16_t index) const noexcept {
        auto& header = ReceiveHeader::at(wqe) = {};
        header.set(ReceiveHeader::signature, signature_of({wqe, (used + 1) * segment_size}) ^
                                                 signature_of(std::as_bytes(std::span(&qpn_, 1))) ^
                                                 signature_of(std::as_bytes(std::span(&index, 1))));
    }

    ReceiveGeometry geometry_;
    std::byte* wqes_;
    std::byte* record_;
    std::uint32_t qpn_;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
    std::vector<std::uint64_t> wr_ids_;
};

}  // namespace ibdk::connectx
