#include "drivers/mlx5/send_wqe.hpp"

#include "drivers/mlx5/hw/command_queue.hpp"
#include "drivers/mlx5/memory.hpp"
#include "drivers/mlx5/scatter_list.hpp"

#include <utility>

namespace ibdk::mlx5 {
namespace {

using hw::AtomicSegment;
using hw::ControlSegment;
using hw::MkeyContext;
using hw::SendOpcode;
using hw::UmrSegment;

constexpr unsigned known_flags =
    IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE | IBV_SEND_FENCE;
/// A data segment's length has 31 bits; the next marks inline data.
constexpr std::uint32_t longest_sge = 0x7fff'ffff;

enum class Kind : std::uint8_t { send, write, read, atomic, umr };

struct Operation {
    Kind kind;
    SendOpcode opcode;
    ibv_wc_opcode completion;
};

/// In the order of Opcode.
constexpr std::array<Operation, raw(Opcode::local_invalidate) + 1> operations{{
    {Kind::send, SendOpcode::send, IBV_WC_SEND},
    {Kind::send, SendOpcode::send_imm, IBV_WC_SEND},
    {Kind::send, SendOpcode::send_inval, IBV_WC_SEND},
    {Kind::write, SendOpcode::rdma_write, IBV_WC_RDMA_WRITE},
    {Kind::write, SendOpcode::rdma_write_imm, IBV_WC_RDMA_WRITE},
    {Kind::read, SendOpcode::rdma_read, IBV_WC_RDMA_READ},
    {Kind::atomic, SendOpcode::atomic_cs, IBV_WC_COMP_SWAP},
    {Kind::atomic, SendOpcode::atomic_fa, IBV_WC_FETCH_ADD},
    {Kind::atomic, SendOpcode::atomic_masked_cs, IBV_WC_COMP_SWAP},
    {Kind::atomic, SendOpcode::atomic_masked_fa, IBV_WC_FETCH_ADD},
    {Kind::umr, SendOpcode::umr, wc_register_region},
    {Kind::umr, SendOpcode::umr, IBV_WC_LOCAL_INV},
}};

Kind kind_of(Opcode opcode) noexcept {
    return operations[raw(opcode)].kind;
}

bool is_masked(Opcode opcode) noexcept {
    return opcode == Opcode::masked_compare_swap || opcode == Opcode::masked_fetch_add;
}

bool is_datagram(QpType type) noexcept {
    return type == QpType::ud || type == QpType::smi || type == QpType::gsi;
}

std::uint32_t control_operand(const SendRequest& request) noexcept {
    switch (request.opcode) {
    case Opcode::send_with_imm:
    case Opcode::rdma_write_with_imm: return request.imm_data;
    case Opcode::send_with_invalidate:
    case Opcode::local_invalidate: return request.rkey;
    case Opcode::register_region: return request.registration->region->rkey();
    default: return 0;
    }
}

AtomicSegment atomic_segment(std::uint64_t swap_add, std::uint64_t compare) noexcept {
    return AtomicSegment()
        .set(AtomicSegment::swap_add, swap_add)
        .set(AtomicSegment::compare, compare);
}

}  // namespace

/// Appends to a WQE, past its control segment, wherever the ring wraps.
class SendWqeBuilder::Writer {
public:
    Writer(SendBlocks ring, std::uint32_t counter) noexcept : ring_(ring), counter_(counter) {}

    std::uint32_t segments() const noexcept {
        return (length_ + hw::segment_size - 1) / hw::segment_size;
    }

    template <class Layout>
    void put(const Layout& layout) noexcept {
        for (std::size_t at = 0; at < sizeof(Layout); at += hw::segment_size) {
            std::memcpy(cursor(), &layout.bytes()[at], hw::segment_size);
            length_ += hw::segment_size;
        }
    }

    void put_pointers(std::span<const ibv_sge> sges) noexcept {
        for (const ibv_sge& sge : sges)
            if (sge.length != 0)
                put(data_segment(sge));
    }

    void put_inline(std::span<const ibv_sge> sges) noexcept {
        std::byte* const header = cursor();
        length_ += sizeof(hw::InlineHeader);
        const std::size_t start = length_;
        for (const ibv_sge& sge : sges)
            copy({reinterpret_cast<const std::byte*>(sge.addr), sge.length});
        if (length_ == start) {
            length_ -= sizeof(hw::InlineHeader);
            return;
        }
        hw::InlineHeader::at(header) = hw::InlineHeader()
                                           .set(hw::InlineHeader::is_inline, true)
                                           .set(hw::InlineHeader::byte_count, length_ - start);
    }

private:
    std::byte* cursor() const noexcept {
        return ring_.block(counter_ + length_ / hw::send_block_size) +
               length_ % hw::send_block_size;
    }

    void copy(std::span<const std::byte> data) noexcept {
        const std::byte* const end = ring_.block(ring_.mask) + hw::send_block_size;
        const std::size_t before_wrap = std::min<std::size_t>(data.size(), end - cursor());
        std::copy_n(data.data(), before_wrap, cursor());
        std::ranges::copy(data.subspan(before_wrap), ring_.base);
        length_ += data.size();
    }

    SendBlocks ring_;
    std::uint32_t counter_;
    std::size_t length_ = sizeof(ControlSegment);
};

SendWqeBuilder::SendWqeBuilder(const Hca& hca, const QpConfig& config, const SendGeometry& geometry,
                               SendBlocks ring, std::uint32_t qpn, std::uint32_t pdn) noexcept
    : hca_(hca),
      type_(config.type),
      signatures_(config.wqe_signatures),
      geometry_(geometry),
      ring_(ring),
      qpn_(qpn),
      pdn_(pdn) {}

ibv_wc_opcode SendWqeBuilder::completion_opcode(Opcode opcode) noexcept {
    return operations[raw(opcode)].completion;
}

bool SendWqeBuilder::allows(Opcode opcode) const noexcept {
    if (raw(opcode) >= operations.size())
        return false;
    switch (type_) {
    case QpType::smi:
    case QpType::gsi: return opcode == Opcode::send;
    case QpType::uc:
        if (kind_of(opcode) == Kind::write)
            return true;
        [[fallthrough]];
    case QpType::ud: return opcode == Opcode::send || opcode == Opcode::send_with_imm;
    default:
        if (is_masked(opcode))
            return hca_.capabilities().masked_atomics;
        return kind_of(opcode) != Kind::atomic || hca_.capabilities().atomics;
    }
}

Refusal SendWqeBuilder::check(const SendRequest& request) const noexcept {
    if (!allows(request.opcode))
        return Refusal::bad_opcode;
    const Kind kind = kind_of(request.opcode);
    const bool carries_data = kind == Kind::send || kind == Kind::write;
    if ((request.flags & ~known_flags) != 0 ||
        ((request.flags & IBV_SEND_INLINE) != 0 && !carries_data))
        return Refusal::bad_flags;
    if (is_datagram(type_) && request.to.ah == nullptr)
        return Refusal::bad_operands;
    if (type_ == QpType::xrc_send && request.remote_srqn > hw::XrcSegment::xrc_srqn.max)
        return Refusal::bad_operands;

    if (kind == Kind::atomic && (request.atomic == nullptr || request.sg_list.size() != 1 ||
                                 request.sg_list[0].length != sizeof(std::uint64_t)))
        return Refusal::bad_operands;
    if (request.opcode == Opcode::register_region) {
        const FastRegistration* registration = request.registration;
        const auto* region = registration != nullptr
                                 ? dynamic_cast<const UmrRegion*>(registration->region)
                                 : nullptr;
        if (region == nullptr || !region->can_register(hca_, pdn_, registration->access))
            return Refusal::bad_operands;
    }
    return kind == Kind::umr ? Refusal::none : check_data(request);
}

Refusal SendWqeBuilder::check_data(const SendRequest& request) const noexcept {
    std::uint64_t total = 0;
    for (const ibv_sge& sge : request.sg_list) {
        if (sge.length > longest_sge)
            return Refusal::bad_operands;
        total += sge.length;
    }
    if ((request.flags & IBV_SEND_INLINE) != 0)
        return total > geometry_.max_inline_data ? Refusal::inline_too_long : Refusal::none;
    return request.sg_list.size() > geometry_.max_sge ? Refusal::too_many_sges : Refusal::none;
}

/// A UMR changes a key that the WQEs around it may use, so it waits for those before as the
/// capability umr_fence demands, and the one after waits for it.
hw::Fence SendWqeBuilder::choose_fence(Opcode opcode, unsigned flags) noexcept {
    const bool requested = (flags & IBV_SEND_FENCE) != 0;
    bool small = std::exchange(after_umr_, kind_of(opcode) == Kind::umr);
    if (opcode == Opcode::register_region) {
        const hw::UmrFence needed = hca_.caps().general.get(hw::HcaCap::umr_fence);
        if (needed != hw::UmrFence::small && needed != hw::UmrFence::none)
            return hw::Fence::strong_ordering;
        small = small || needed == hw::UmrFence::small;
    }
    if (requested)
        return small ? hw::Fence::small_and_fence : hw::Fence::fence;
    return small ? hw::Fence::initiator_small : hw::Fence::none;
}

void SendWqeBuilder::put_operands(Writer& writer, const SendRequest& request) const noexcept {
    const Kind kind = kind_of(request.opcode);
    if (kind == Kind::write || kind == Kind::read || kind == Kind::atomic)
        writer.put(hw::RemoteAddressSegment()
                       .set(hw::RemoteAddressSegment::raddr, request.remote_addr)
                       .set(hw::RemoteAddressSegment::rkey, request.rkey));

    const AtomicOperands* atomic = request.atomic;
    switch (request.opcode) {
    case Opcode::compare_swap: return writer.put(atomic_segment(atomic->swap, atomic->compare_add));
    case Opcode::fetch_add: return writer.put(atomic_segment(atomic->compare_add, 0));
    case Opcode::masked_compare_swap:
        writer.put(atomic_segment(atomic->swap, atomic->compare_add));
        return writer.put(atomic_segment(atomic->swap_mask, atomic->compare_add_mask));
    case Opcode::masked_fetch_add:
        return writer.put(atomic_segment(atomic->compare_add, atomic->compare_add_mask));
    case Opcode::local_invalidate:
        writer.put(UmrSegment()
                       .set(UmrSegment::is_inline, true)
                       .set(UmrSegment::mkey_mask, hw::mkey_mask::free));
        return writer.put(MkeyContext().set(MkeyContext::free, true));
    case Opcode::register_region: {
        namespace mask = hw::mkey_mask;
        const auto& region = static_cast<const UmrRegion&>(*request.registration->region);
        const ibv_sge list = region.page_list();
        const bool may_set_atomic =
            !hca_.caps().general.get(hw::HcaCap::umr_modify_atomic_disabled);
        writer.put(UmrSegment()
                       .set(UmrSegment::fail_if_not_free, true)
                       .set(UmrSegment::xlt_octowords, list.length / hw::segment_size)
                       .set(UmrSegment::mkey_mask, mask::len | mask::start_addr | mask::en_rinval |
                                                       mask::key | mask::lr | mask::lw | mask::rr |
                                                       mask::rw | mask::small_fence | mask::free |
                                                       (may_set_atomic ? mask::a : 0)));
        writer.put(mkey_context(request.registration->access)
                       .set(MkeyContext::umr_en, true)
                       .set(MkeyContext::access_mode, hw::AccessMode::mtt)
                       .set(MkeyContext::mkey_7_0, static_cast<std::uint8_t>(region.rkey()))
                       .set(MkeyContext::en_rinval, true)
                       .set(MkeyContext::start_addr, region.sge(region.memory()).addr)
                       .set(MkeyContext::len, region.memory().size())
                       .set(MkeyContext::translations_octword_size, list.length / hw::segment_size)
                       .set(MkeyContext::log_page_size, hw::log_page_size));
        return writer.put(data_segment(list));
    }
    default: return;
    }
}

std::uint32_t SendWqeBuilder::build(const SendRequest& request, unsigned flags,
                                    std::uint32_t counter) noexcept {
    Writer writer(ring_, counter);
    if (type_ == QpType::xrc_send)
        writer.put(hw::XrcSegment().set(hw::XrcSegment::xrc_srqn, request.remote_srqn));
    else if (is_datagram(type_))
        writer.put(datagram_segment(request.to, hca_.rates()));
    put_operands(writer, request);
    if ((flags & IBV_SEND_INLINE) != 0)
        writer.put_inline(request.sg_list);
    else if (kind_of(request.opcode) != Kind::umr)
        writer.put_pointers(request.sg_list);

    ControlSegment control = control_segment(operations[raw(request.opcode)].opcode, counter, qpn_,
                                             writer.segments(), flags);
    control.set(ControlSegment::fm, choose_fence(request.opcode, flags))
        .set(ControlSegment::imm, control_operand(request));
    if (is_masked(request.opcode))
        control.set(ControlSegment::opmod, ControlSegment::opmod_masked_atomic_8_bytes);
    return finish(control, counter);
}

std::uint32_t SendWqeBuilder::build_signalled_nop(std::uint32_t counter) const noexcept {
    return finish(control_segment(SendOpcode::nop, counter, qpn_, 1, IBV_SEND_SIGNALED), counter);
}

std::uint32_t SendWqeBuilder::finish(const ControlSegment& control,
                                     std::uint32_t counter) const noexcept {
    ControlSegment& placed = ControlSegment::at(ring_.block(counter)) = control;
    const std::uint32_t segments = control.get(ControlSegment::ds);
    if (signatures_) {
        // As rdma-core's wq_sig(), but following the WQE round the end of the ring.
        std::uint8_t signature = 0xff;
        for (std::uint32_t index = 0; index < segments; ++index)
            signature ^= ~hw::signature_of({ring_.segment(counter, index), hw::segment_size});
        placed.set(ControlSegment::signature, signature);
    }
    return (segments * hw::segment_size + hw::send_block_size - 1) / hw::send_block_size;
}

bool SendWqeBuilder::scatter(std::uint32_t counter,
                             std::span<const std::byte> data) const noexcept {
    const auto& control = ControlSegment::at(ring_.block(counter));
    const std::uint32_t end = control.get(ControlSegment::ds);
    // A read's list follows its remote address; an atomic has one entry, the last.
    const bool is_read = control.get(ControlSegment::opcode) == SendOpcode::rdma_read;
    for (std::uint32_t index = is_read ? 2 : end - 1; index < end && !data.empty(); ++index)
        data = mlx5::scatter(hw::DataSegment::at(ring_.segment(counter, index)), data);
    return data.empty();
}

}  // namespace ibdk::mlx5
