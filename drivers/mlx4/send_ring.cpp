#include "drivers/mlx4/send_ring.hpp"

#include "drivers/mlx4/header_layout.hpp"
#include "lib/driver/barriers.hpp"

namespace ibdk::mlx4 {

namespace {

using connectx::DataSegment;
using hw::chunk_size;
using hw::ControlSegment;

/// As in rdma-core, BlueFlame is for a WQE after which hardware has nothing to fetch.
bool is_self_contained(const Datagram& datagram) noexcept {
    return (datagram.flags & IBV_SEND_INLINE) != 0;
}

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
    : doorbell_(std::move(doorbell)),
      wqes_(wqes),
      post_datagrams_(Poster::choose(builder.can_prepare())),
      slots_(std::make_unique<Slot[]>(geometry.entries)),
      geometry_(geometry),
      qpn_(qpn),
      builder_(builder) {
    reset();
}

void SendRing::remember(const ibv_qp_attr& attr, int mask) noexcept {
    builder_.remember(attr, mask);
    prepare({});
}

void SendRing::prepare(const AddressHandle& ah) noexcept {
    prepared_.remember(ah);
    builder_.prepare(prepared_);
}

void SendRing::reset() noexcept {
    head_ = tail_ = 0;
    for (std::uint32_t index = 0; index < geometry_.entries; ++index) {
        ControlSegment::at(wqe(index)) = ControlSegment().set(ControlSegment::owner, true);
        for (std::size_t offset = chunk_size; offset < geometry_.stride; offset += chunk_size)
            wire::store_be32(wqe(index) + offset, hw::stamp);
    }
}

/// Stamps the WQEs that hardware may prefetch once `count` more are valid. Only the chunks that
/// the WQE last there used have lost their stamps.
void SendRing::make_way(std::size_t count) const noexcept {
    const connectx::SendGeometry geometry = geometry_;
    std::byte* const wqes = wqes_;
    const std::size_t mask = geometry.bytes() - 1;
    std::size_t place = std::size_t{head_ - geometry.max_wr} * geometry.stride;
    if (geometry.stride == 2 * chunk_size) [[likely]] {
        for (; count != 0; --count, place += 2 * chunk_size)
            wire::store_be32(wqes + (place & mask) + chunk_size, hw::stamp);
        return;
    }
    for (; count != 0; --count, place += geometry.stride) {
        std::byte* const old = wqes + (place & mask);
        for (std::size_t at = chunk_size, size = size_of(old); at < size; at += chunk_size)
            wire::store_be32(old + at, hw::stamp);
    }
}

/// These WQEs are built in place, in the order that hand_over() explains.
template <class Isa>
std::size_t SendRing::put_run(Isa /*isa*/, std::span<const Datagram> burst) noexcept {
    const std::size_t start = head_ & (geometry_.entries - 1);
    // The header is written with the owner bit of the lap before, which keeps the WQE invalid.
    auto& control = ControlSegment::at(prepared_.bytes.data());
    if (const bool stale = (head_ & geometry_.entries) == 0;
        control.get(ControlSegment::owner) != stale) [[unlikely]]
        control.set(ControlSegment::owner, stale);
    const std::uint32_t valid =
        wire::load_be32(prepared_.bytes.data()) ^ ControlSegment::owner.mask;

    typename Isa::template HeaderWriter<header_layout> header(prepared_, head_);
    const std::size_t stride = geometry_.stride;
    std::byte* place = wqes_ + start * stride;
    Slot* const first_slot = &slots_[start];
    Slot* slot = first_slot;
    for (const Datagram& datagram : burst) {
        if (!connectx::is_plain(datagram) || !header.serves(*datagram.to.ah)) [[unlikely]]
            break;
        header.put(place, datagram);
        *slot++ = {datagram.wr_id, IBV_WC_SEND};
        std::byte* const data = place + chunk_size;
        wire::store_be32(data + DataSegment::lkey.offset, datagram.buffer.lkey);
        wire::store_be64(data + DataSegment::addr.offset, datagram.buffer.addr);
        // The rest of each chunk, before its first dword.
        driver::publish_be32(data, datagram.buffer.length);
        driver::publish_be32(place, valid);
        place += stride;
    }
    head_ += slot - first_slot;
    return slot - first_slot;
}

/// Hardware may read any chunk at any time, and believes one whose first dword is no stamp. So
/// each chunk's first dword goes last, and the first chunk's, which has the owner bit, last of all.
void SendRing::hand_over(Wqe& built) noexcept {
    constexpr std::size_t dword = sizeof(std::uint32_t);
    built.control().set(ControlSegment::owner, (head_ & geometry_.entries) != 0);
    std::byte* const place = wqe(head_++);
    for (std::size_t offset = driver::align_up(built.size(), chunk_size); offset != 0;) {
        offset -= chunk_size;
        std::memcpy(place + offset + dword, built.data() + offset + dword, chunk_size - dword);
        driver::publish_be32(place + offset, wire::load_be32(built.data() + offset));
    }
}

/// Writes the latest WQE through the BlueFlame register, if there is one and it fits.
[[gnu::noinline]] bool SendRing::try_blueflame() noexcept {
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

Refusal SendRing::put(const SendRequest& request, std::uint16_t pkey_index) noexcept {
    Wqe built;
    if (const Refusal refusal = builder_.build(request, pkey_index, built);
        refusal != Refusal::none)
        return refusal;
    slots_[head_ & (geometry_.entries - 1)] = {request.wr_id,
                                               driver::completion_opcode(request.opcode)};
    hand_over(built);
    return Refusal::none;
}

Refusal SendRing::put(const Datagram& datagram) noexcept {
    return put(driver::as_request(datagram), datagram.pkey_index);
}

template <class Request>
[[gnu::noinline]] std::size_t SendRing::ring(std::span<const Request> posted) noexcept {
    if (posted.empty() || (posted.size() == 1 && is_self_contained(posted[0]) && try_blueflame()))
        return posted.size();
    // The WQEs, before the doorbell that makes hardware look for them.
    driver::before_doorbell();
    doorbell_->doorbells.write32(hw::uar::send_doorbell, htobe32(qpn_ << 8));
    return posted.size();
}

std::size_t SendRing::post(std::span<const SendRequest> burst, Refusal& refusal) noexcept {
    const std::size_t most = std::min(burst.size(), room());
    make_way(most);
    std::size_t count = 0;
    for (; count < burst.size(); ++count) {
        const Refusal reason =
            count == most ? Refusal::queue_full : put(burst[count], builder_.pkey_index());
        if (reason != Refusal::none) {
            refusal = reason;
            break;
        }
    }
    return ring(burst.first(count));
}

}  // namespace ibdk::mlx4
