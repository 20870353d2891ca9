#include "drivers/mlx4/send_ring.hpp"

#include "lib/driver/barriers.hpp"

namespace ibdk::mlx4 {

namespace {

using hw::chunk_size;
using hw::ControlSegment;

const SendRequest& general(const SendRequest& request) noexcept {
    return request;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the caller's array
}

SendRequest general(const Datagram& datagram) noexcept {
    return driver::as_request(datagram);
}

std::uint16_t pkey_index_of(const SendRequest& /*request*/) noexcept {
    return 0;
}

std::uint16_t pkey_index_of(const Datagram& datagram) noexcept {
    return datagram.pkey_index;
}

/// As in rdma-core, BlueFlame is for a WQE after which hardware has nothing to fetch.
bool is_self_contained(const SendRequest& request) noexcept {
    return (request.flags & IBV_SEND_INLINE) != 0 || request.opcode == Opcode::rdma_read;
}

std::size_t size_of(const std::byte* wqe) noexcept {
    return ControlSegment::at(wqe).get(ControlSegment::ds) * connectx::segment_size;
}

}  // namespace

SendRing::SendRing(const WqeBuilder& builder, const connectx::SendGeometry& geometry,
                   std::byte* wqes, std::shared_ptr<connectx::DoorbellRegister> doorbell,
                   std::uint32_t qpn)
    : builder_(builder),
      geometry_(geometry),
      wqes_(wqes),
      doorbell_(std::move(doorbell)),
      qpn_(qpn),
      slots_(geometry.entries) {
    reset();
}

void SendRing::reset() noexcept {
    head_ = tail_ = 0;
    for (std::uint32_t index = 0; index < geometry_.entries; ++index) {
        ControlSegment::at(wqe(index)) = ControlSegment().set(ControlSegment::owner, true);
        for (std::size_t offset = chunk_size; offset < geometry_.stride; offset += chunk_size)
            wire::store_be32(wqe(index) + offset, hw::stamp);
    }
}

/// Only the chunks that the WQE last there used have lost their stamps.
void SendRing::stamp(std::uint32_t counter) const noexcept {
    std::byte* const old = wqe(counter);
    for (std::size_t offset = chunk_size, size = size_of(old); offset < size; offset += chunk_size)
        wire::store_be32(old + offset, hw::stamp);
}

/// Hardware may read any chunk at any time, and believes one whose first dword is no stamp. So
/// each chunk's first dword goes last, and the first chunk's, which has the owner bit, last of all.
void SendRing::hand_over(Wqe& built) noexcept {
    constexpr std::size_t dword = sizeof(std::uint32_t);
    built.control().set(ControlSegment::owner, (head_ & geometry_.entries) != 0);
    // Once this WQE is valid, hardware may prefetch one further.
    stamp(head_ + geometry_.entries - geometry_.max_wr);
    std::byte* const place = wqe(head_++);
    for (std::size_t offset = driver::align_up(built.size(), chunk_size); offset != 0;) {
        offset -= chunk_size;
        std::memcpy(place + offset + dword, built.data() + offset + dword, chunk_size - dword);
        driver::publish_be32(place + offset, wire::load_be32(built.data() + offset));
    }
}

/// Writes the latest WQE through the BlueFlame register, if there is one and it fits.
bool SendRing::try_blueflame() noexcept {
    connectx::DoorbellRegister& reg = *doorbell_;
    std::byte* const latest = wqe(head_ - 1);
    const std::size_t size = size_of(latest);
    if (!reg.blueflame || size > reg.half_size || size == sizeof(ControlSegment))
        return false;

    // The copy must say which QP and which WQE it is. As in rdma-core, so does the original.
    ControlSegment::at(latest)
        .set(ControlSegment::blueflame_index, static_cast<std::uint16_t>(head_ - 1))
        .set(ControlSegment::blueflame_qpn, qpn_);
    // The WQE in memory, before the copy; and the copy, before any later one.
    driver::write_combining_fence();
    for (std::size_t offset = 0; offset < size; offset += chunk_size)
        reg.page.write_block(reg.offset + offset, latest + offset);
    driver::write_combining_fence();
    reg.offset ^= reg.half_size;
    return true;
}

template <class Request>
std::size_t SendRing::post_burst(std::span<const Request> burst, Refusal& refusal) noexcept {
    std::size_t count = 0;
    for (; count < burst.size(); ++count) {
        const SendRequest& request = general(burst[count]);
        Wqe built;
        const Refusal reason = head_ - tail_ == geometry_.max_wr
                                   ? Refusal::queue_full
                                   : builder_.build(request, pkey_index_of(burst[count]), built);
        if (reason != Refusal::none) {
            refusal = reason;
            break;
        }
        slots_[head_ & (geometry_.entries - 1)] = {request.wr_id,
                                                   driver::completion_opcode(request.opcode)};
        hand_over(built);
    }

    if (count > 1 || (count == 1 && !(is_self_contained(general(burst[0])) && try_blueflame()))) {
        // The WQEs, before the doorbell that makes hardware look for them.
        driver::before_doorbell();
        doorbell_->doorbells.write32(hw::uar::send_doorbell, htobe32(qpn_ << 8));
    }
    return count;
}

std::size_t SendRing::post(std::span<const Datagram> burst, Refusal& refusal) noexcept {
    return post_burst(burst, refusal);
}

std::size_t SendRing::post(std::span<const SendRequest> burst, Refusal& refusal) noexcept {
    return post_burst(burst, refusal);
}

}  // namespace ibdk::mlx4
