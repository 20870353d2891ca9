// The WQEs of a shared receive queue.
#pragma once

#include "lib/connectx/receive_geometry.hpp"
#include "lib/connectx/scatter_list.hpp"
#include "lib/driver/barriers.hpp"

#include <utility>
#include <vector>

namespace ibdk::connectx {

/// WQEs complete in any order, so they form a linked list that hardware follows: posting takes
/// from its head and completion appends to its tail. It belongs to its SRQ's thread; the SRQ
/// owns the memory.
class SrqRing {
public:
    SrqRing(const ReceiveGeometry& geometry, std::byte* wqes, std::byte* record)
        : geometry_(geometry),
          wqes_(wqes),
          record_(record),
          tail_(geometry.entries - 1),
          wr_ids_(geometry.entries) {
        for (std::uint32_t index = 0; index < geometry.entries; ++index)
            link(index, (index + 1) & (geometry.entries - 1));
    }

    template <class Request>
    std::size_t post(std::span<const Request> burst, Refusal& refusal) noexcept {
        // Copies, because stores to the ring could otherwise alias the members.
        const ReceiveGeometry geometry = geometry_;
        std::byte* const wqes = wqes_;
        std::uint64_t* const wr_ids = wr_ids_.data();
        const std::uint32_t tail = tail_;
        std::uint32_t head = head_;

        std::size_t count = 0;
        for (; count < burst.size(); ++count) {
            if (head == tail || sges_of(burst[count]).size() > geometry.max_sge) {
                refusal = head == tail ? Refusal::queue_full : Refusal::too_many_sges;
                break;
            }
            std::byte* const wqe = wqes + std::size_t{head} * geometry.stride;
            write_receive_list(wqe + sizeof(ReceiveHeader), geometry.max_sge,
                               sges_of(burst[count]));
            wr_ids[head] = burst[count].wr_id;
            head = ReceiveHeader::at(wqe).get(ReceiveHeader::next_wqe_index);
        }
        if (count != 0) {
            head_ = head;
            posted_ += count;
            // The WQEs, before the record that shows them to hardware.
            driver::publish_be32(record_, posted_);
        }
        return count;
    }

    /// Retires the WQE that a CQE names, and returns its wr_id.
    std::uint64_t complete(std::uint32_t index) noexcept {
        index &= geometry_.entries - 1;
        link(std::exchange(tail_, index), index);
        return wr_ids_[index];
    }

    /// Copies to a WQE's buffers, and returns whether the data fitted.
    bool scatter(std::uint32_t index, std::span<const std::byte> data) const noexcept {
        return scatter_receive(wqe(index & (geometry_.entries - 1)) + sizeof(ReceiveHeader),
                               geometry_.max_sge, data);
    }

private:
    std::byte* wqe(std::size_t index) const noexcept { return wqes_ + index * geometry_.stride; }

    void link(std::uint32_t index, std::uint32_t next) noexcept {
        wire::store_be32(wqe(index) + ReceiveHeader::next_wqe_index.offset, next);
    }

    ReceiveGeometry geometry_;
    std::byte* wqes_;
    std::byte* record_;
    std::uint32_t head_ = 0;
    std::uint32_t tail_;
    std::uint16_t posted_ = 0;
    std::vector<std::uint64_t> wr_ids_;
};

}  // namespace ibdk::connectx
