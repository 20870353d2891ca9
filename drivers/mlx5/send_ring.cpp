#include "drivers/mlx5/send_ring.hpp"

#include <algorithm>
#include <utility>

namespace ibdk::mlx5 {
namespace {

using connectx::ByteRange;
using connectx::PreparedHeader;

/// A plain datagram's header fills one block, and its data segment starts the next.
constexpr std::uint32_t datagram_blocks = 2;

constexpr connectx::HeaderLayout header_layout{
    .wqe_index = ByteRange::of(hw::ControlSegment::wqe_index),
    .index_step = datagram_blocks,
    .dlid = ByteRange::of(hw::DatagramSegment::rlid, sizeof(hw::ControlSegment)),
    .qpn = ByteRange::of(hw::DatagramSegment::dqp, sizeof(hw::ControlSegment)),
    .qkey = ByteRange::of(hw::DatagramSegment::qkey, sizeof(hw::ControlSegment)),
    .flags_offset = ByteRange::of(hw::ControlSegment::ce).offset,
    .signalled = hw::ControlSegment::ce_always << std::countr_zero(hw::ControlSegment::ce.mask),
    .solicited = hw::ControlSegment::se.mask,
};

}  // namespace

SendRing::SendRing(const Hca& hca, const QpConfig& config, const connectx::SendGeometry& geometry,
                   Placement placement)
    : record_(placement.record),
      doorbell_(std::move(placement.doorbell)),
      can_prepare_(!config.wqe_signatures),
      ring_{placement.wqes, geometry.entries - 1},
      slots_(std::make_unique<Slot[]>(geometry.entries)),
      max_wr_(geometry.max_wr),
      qpn_(placement.qpn),
      forced_flags_(config.signal_all ? IBV_SEND_SIGNALED : 0),
      rates_(hca.rates()),
      builder_(hca, config, geometry, ring_, placement.qpn, placement.pdn) {
    prepare({});
}

void SendRing::prepare(const AddressHandle& ah) noexcept {
    prepared_.remember(ah);
    hw::ControlSegment::at(prepared_.bytes.data()) =
        control_segment(hw::SendOpcode::send, 0, qpn_, PreparedHeader::segments, forced_flags_);
    hw::DatagramSegment::at(&prepared_.bytes[sizeof(hw::ControlSegment)]) =
        datagram_segment({.ah = &prepared_.path}, rates_);
}

/// Builds plain datagrams on the prepared path, up to the first other one or the ring's end.
template <class Isa>
std::size_t SendRing::put_run(Isa /*isa*/, std::span<const Datagram> burst) noexcept {
    const std::size_t start = head_ & ring_.mask;
    const std::size_t lap_left = can_prepare_ ? (ring_.mask + 1 - start) / datagram_blocks : 0;
    typename Isa::template HeaderWriter<header_layout> header(prepared_, head_);
    std::byte* wqe = ring_.block(start);
    Slot* slot = &slots_[start];
    std::uint32_t posted = posted_;

    for (const Datagram& datagram : burst.first(std::min(burst.size(), lap_left))) {
        if (!connectx::is_plain(datagram) || !header.serves(*datagram.to.ah)) [[unlikely]]
            break;
        header.put(wqe, datagram);
        Isa::put_segment(wqe + PreparedHeader::size, datagram.buffer);
        *slot = {datagram.wr_id, ++posted, IBV_WC_SEND, false};
        wqe += datagram_blocks * hw::send_block_size;
        slot += datagram_blocks;
    }

    const std::uint32_t count = posted - std::exchange(posted_, posted);
    if (count != 0) {
        head_ += count * datagram_blocks;
        last_ = head_ - datagram_blocks;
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

Refusal SendRing::put(const Datagram& datagram) noexcept {
    return put(driver::as_request(datagram));
}

void SendRing::ring(std::size_t new_wqes) noexcept {
    if (new_wqes != 0 && !held_)
        ring_doorbell(*doorbell_, record_, ring_, last_, head_, new_wqes == 1);
}

std::size_t SendRing::post(std::span<const Datagram> burst, Refusal& refusal) noexcept {
    return connectx::DatagramPoster::post(*this, burst, refusal);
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

// The data path does not keep the place of the oldest WQE, so its slot is searched for.
bool SendRing::flush_oldest(WorkCompletion& completion) noexcept {
    for (std::size_t tries = 0; completed_ != posted_ && tries <= ring_.mask; ++tries) {
        const Slot& slot = slots_[++flushed_at_ & ring_.mask];
        if (slot.requests == completed_ + 1 && !slot.is_marker) {
            ++completed_;
            completion.wr_id = slot.wr_id;
            completion.opcode = static_cast<ibv_wc_opcode>(slot.opcode);
            return true;
        }
    }
    return false;
}

void SendRing::reset() noexcept {
    std::fill_n(slots_.get(), ring_.mask + 1, Slot{});
    head_ = last_ = posted_ = completed_ = 0;
    held_ = false;
    drained_.reset();
    builder_.reset();
    driver::publish_be32(record_, 0);
}

}  // namespace ibdk::mlx5
