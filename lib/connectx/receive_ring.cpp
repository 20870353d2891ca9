#include "lib/connectx/receive_ring.hpp"

#include "lib/connectx/instruction_set.hpp"

namespace ibdk::connectx {

ReceiveRing::ReceiveRing(const ReceiveGeometry& geometry, std::byte* wqes, std::byte* record,
                         std::uint32_t qpn)
    : wqes_(wqes),
      record_(record),
      wr_ids_(std::make_unique<std::uint64_t[]>(geometry.entries)),
      mask_(geometry.entries - 1),
      instructions_(choose_instruction_set()),
      geometry_(geometry),
      qpn_(qpn) {}

void ReceiveRing::publish(std::size_t count) noexcept {
    head_ += count;
    // The WQEs, before the record that shows them to hardware.
    driver::publish_be32(record_, head_ & 0xffff);
}

/// For WQEs that are one data segment, when there is room for the whole burst.
template <class Isa>
std::size_t ReceiveRing::post_buffers(Isa /*isa*/, std::span<const Receive> burst) noexcept {
    // Copies, because stores to the ring could otherwise alias the members.
    std::byte* const wqes = wqes_;
    std::uint64_t* const wr_ids = wr_ids_.get();
    const std::size_t mask = mask_;
    std::size_t index = head_;
    for (const Receive& receive : burst) {
        index &= mask;
        put_only_segment<Isa>(wqes + index * segment_size, receive.buffer);
        wr_ids[index++] = receive.wr_id;
    }
    publish(burst.size());
    return burst.size();
}

template <class Request>
[[gnu::noinline]] std::size_t ReceiveRing::post_lists(std::span<const Request> burst,
                                                      Refusal& refusal) noexcept {
    const ReceiveGeometry geometry = geometry_;
    const std::size_t most = std::min(burst.size(), room());
    std::size_t count = 0;
    for (; count < most && sges_of(burst[count]).size() <= geometry.max_sge; ++count) {
        const std::uint32_t index = (head_ + count) & mask_;
        std::byte* const wqe = wqes_ + std::size_t{index} * geometry.stride;
        const std::size_t used =
            write_receive_list(wqe + geometry.header_size, geometry.max_sge, sges_of(burst[count]));
        if (geometry.header_size != 0) [[unlikely]]
            sign(wqe, used, static_cast<std::uint16_t>(head_ + count));
        wr_ids_[index] = burst[count].wr_id;
    }
    if (count < burst.size())
        refusal = count < most ? Refusal::too_many_sges : Refusal::queue_full;
    if (count != 0)
        publish(count);
    return count;
}

std::size_t ReceiveRing::post(std::span<const Receive> burst, Refusal& refusal) noexcept {
    if (geometry_.stride != segment_size || burst.size() > room()) [[unlikely]]
        return post_lists(burst, refusal);
    const auto loop = [](auto isa, ReceiveRing& ring, auto buffers) {
        return ring.post_buffers(isa, buffers);
    };
    return run_loop(instructions_, loop, *this, burst);
}

std::size_t ReceiveRing::post(std::span<const ScatterReceive> burst, Refusal& refusal) noexcept {
    return post_lists(burst, refusal);
}

/// As rdma-core's set_sig_seg(): over the header and the used entries, the QPN and the index.
void ReceiveRing::sign(std::byte* wqe, std::size_t used, std::uint16_t index) const noexcept {
    auto& header = ReceiveHeader::at(wqe) = {};
    header.set(ReceiveHeader::signature, signature_of({wqe, (used + 1) * segment_size}) ^
                                             signature_of(std::as_bytes(std::span(&qpn_, 1))) ^
                                             signature_of(std::as_bytes(std::span(&index, 1))));
}

}  // namespace ibdk::connectx
