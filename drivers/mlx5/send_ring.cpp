#include "drivers/mlx5/send_ring.hpp"

#include <new>
#include <utility>

namespace ibdk::mlx5 {

SendRing::SendRing(const Hca& hca, const QpConfig& config, const connectx::SendGeometry& geometry,
                   Placement placement)
    : ring_{placement.wqes, geometry.entries - 1},
      slots_(geometry.entries),
      max_wr_(geometry.max_wr),
      qpn_(placement.qpn),
      forced_flags_(config.signal_all ? IBV_SEND_SIGNALED : 0),
      plain_datagrams_(!config.wqe_signatures),
      record_(placement.record),
      doorbell_(std::move(placement.doorbell)),
      rates_(hca.rates()),
      builder_(hca, config, geometry, ring_, placement.qpn, placement.pdn) {}

/// Builds the usual kind of datagram, which points to one buffer and fills two blocks, until the
/// burst has another kind. The caller has made sure of the room.
std::size_t SendRing::put_plain(std::span<const Datagram> burst) noexcept {
    constexpr std::uint32_t blocks = 2;
    constexpr std::uint32_t segments =
        (sizeof(hw::ControlSegment) + sizeof(hw::DatagramSegment) + sizeof(hw::DataSegment)) /
        hw::segment_size;
    constexpr unsigned plain_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;
    // Copies, because stores to the ring could otherwise alias the members.
    const SendBlocks ring = ring_;
    Slot* const slots = slots_.data();
    const connectx::StaticRates& rates = rates_;
    const std::uint32_t qpn = qpn_;
    const unsigned forced_flags = forced_flags_;
    std::uint32_t head = head_;
    std::uint32_t posted = posted_;

    for (const Datagram& datagram : burst) {
        if ((datagram.flags & ~plain_flags) != 0 || datagram.to.ah == nullptr ||
            static_cast<std::int32_t>(datagram.buffer.length) <= 0) [[unlikely]]
            break;
        std::byte* const first = ring.block(head);
        hw::ControlSegment::at(first) = control_segment(hw::SendOpcode::send, head, qpn, segments,
                                                        datagram.flags | forced_flags);
        // Built in place: copying a temporary whose dwords were just written stalls the processor.
        new (first + sizeof(hw::ControlSegment))
            hw::DatagramSegment(datagram_segment(datagram.to, rates));
        hw::DataSegment::at(ring.block(head + 1)) = connectx::data_segment(datagram.buffer);
        slots[head & ring.mask] = {datagram.wr_id, ++posted, IBV_WC_SEND, false};
        head += blocks;
    }

    const std::size_t count = posted - posted_;
    if (count != 0) {
        last_ = head - blocks;
        head_ = head;
        posted_ = posted;
    }
    return count;
}

Refusal SendRing::put(const SendRequest& request) noexcept {
    if (const Refusal refusal = builder_.check(request); refusal != Refusal::none)
        return refusal;
    const auto opcode = static_cast<std::uint8_t>(driver::completion_opcode(request.opcode));
    slots_[head_ & ring_.mask] = {request.wr_id, ++posted_, opcode, false};
    last_ = head_;
    head_ += builder_.build(request, request.flags | forced_flags_, head_);
    return Refusal::none;
}

void SendRing::ring(std::size_t new_wqes) noexcept {
    if (new_wqes != 0 && !held_)
        ring_doorbell(*doorbell_, record_, ring_, last_, head_, new_wqes == 1);
}

std::size_t SendRing::post(std::span<const Datagram> burst, Refusal& refusal) noexcept {
    const std::size_t most = std::min(burst.size(), room());
    Refusal reason = Refusal::none;
    std::size_t count = 0;
    for (;; ++count) {
        if (plain_datagrams_)
            count += put_plain(burst.subspan(count, most - count));
        if (count == most)
            break;
        reason = put(driver::as_request(burst[count]));
        if (reason != Refusal::none)
            break;
    }
    if (count < burst.size())
        refusal = count < most ? reason : Refusal::queue_full;
    ring(count);
    return count;
}

std::size_t SendRing::post(std::span<const SendRequest> burst, Refusal& refusal) noexcept {
    std::size_t count = 0;
    for (; count < burst.size(); ++count) {
        const Refusal reason = room() == 0 ? Refusal::queue_full : put(burst[count]);
        if (reason != Refusal::none) {
            refusal = reason;
            break;
        }
    }
    ring(count);
    return count;
}

std::shared_ptr<const std::atomic<bool>> SendRing::hold() {
    const bool idle = posted_ == completed_;
    drained_ = std::make_shared<std::atomic<bool>>(idle);
    if (!idle) {
        // Requests complete in order, so a signalled NOP shows that all before it have.
        slots_[head_ & ring_.mask] = {.requests = posted_, .is_marker = true};
        last_ = head_;
        head_ += builder_.build_signalled_nop(head_);
        ring(1);
    }
    held_ = true;
    held_at_ = posted_;
    return drained_;
}

void SendRing::release() noexcept {
    if (std::exchange(held_, false))
        ring(posted_ - held_at_);
}

void SendRing::reset() noexcept {
    head_ = last_ = posted_ = completed_ = 0;
    held_ = false;
    drained_.reset();
    builder_.reset();
    driver::publish_be32(record_, 0);
}

}  // namespace ibdk::mlx5
