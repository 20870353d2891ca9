#include "lib/transport/responder.hpp"

#include <algorithm>

namespace ibdk::transport {
namespace {

using wire::AckKind;
using wire::Aeth;
using wire::AtomicEth;
using wire::AtomicMasks;
using wire::Bth;
using wire::NakCode;
using wire::Operation;
using wire::Reth;

Operation operation_of(const wire::PacketView& packet) noexcept {
    return wire::operation_of(packet.bth().get(Bth::opcode));
}

bool is_fetch(const wire::PacketView& request) noexcept {
    return request.atomic_eth() != nullptr || operation_of(request) == Operation::read_request;
}

AtomicUpdate update_of(const wire::PacketView& request) noexcept {
    const AtomicEth& eth = *request.atomic_eth();
    const AtomicMasks* masks = request.atomic_masks();
    if (operation_of(request) == Operation::fetch_add)
        return {true,
                {.compare_add = eth.get(AtomicEth::swap_add),
                 .compare_add_mask = masks != nullptr ? masks->get(AtomicMasks::swap_add) : 0}};
    return {false,
            {.compare_add = eth.get(AtomicEth::compare),
             .swap = eth.get(AtomicEth::swap_add),
             .compare_add_mask = masks != nullptr ? masks->get(AtomicMasks::compare) : ~0ULL,
             .swap_mask = masks != nullptr ? masks->get(AtomicMasks::swap_add) : ~0ULL}};
}

Operation read_response(bool first, bool last) noexcept {
    if (first)
        return last ? Operation::read_response_only : Operation::read_response_first;
    return last ? Operation::read_response_last : Operation::read_response_middle;
}

Aeth make_aeth(AckKind kind, std::uint8_t value, std::uint32_t msn) noexcept {
    return Aeth().set(Aeth::kind, kind).set(Aeth::value, value).set(Aeth::msn, msn & Aeth::msn.max);
}

}  // namespace

std::uint64_t AtomicUpdate::apply(std::uint64_t original) const noexcept {
    const std::uint64_t mask = operands.compare_add_mask;
    if (is_add) {
        // The top bit of each field is left out of the sum, so that no carry passes it.
        const std::uint64_t addend = operands.compare_add;
        return ((original & ~mask) + (addend & ~mask)) ^ ((original ^ addend) & mask);
    }
    if (((original ^ operands.compare_add) & mask) != 0)
        return original;
    return (original & ~operands.swap_mask) | (operands.swap & operands.swap_mask);
}

void Responder::reset() noexcept {
    reassembly_.abandon();
    expected_ = qp_.psns.first(qp_.attr.rq_psn);
    msn_ = 0;
    fetch_count_ = first_owed_ = 0;
    owed_.reset();
    failure_event_.reset();
    awaiting_resend_ = failing_ = false;
}

Verdict Responder::receive(const wire::PacketView& request) noexcept {
    if (failing_) [[unlikely]]
        return Verdict::wrong_state;
    const Sequence sequence = qp_.psns.nearest(request.bth().get(Bth::extended_psn), expected_);
    if (sequence == expected_) [[likely]]
        return take_expected(request);
    if (sequence < expected_) {
        take_duplicate(request, sequence);
        return Verdict::duplicate;
    }
    if (!awaiting_resend_)
        owed_ = {expected_, AckKind::nak, raw(NakCode::sequence_error)};
    awaiting_resend_ = true;
    return Verdict::out_of_sequence;
}

Verdict Responder::take_expected(const wire::PacketView& request) noexcept {
    const bool fetches = is_fetch(request);
    const Outcome outcome = !fetches ? reassembly_.take(qp_, request) : take_fetch(request);
    if (outcome == Outcome::no_receive) [[unlikely]] {
        owed_ = {expected_, AckKind::rnr_nak,
                 static_cast<std::uint8_t>(qp_.attr.min_rnr_timer & Aeth::value.max)};
        awaiting_resend_ = true;
        return Verdict::no_receive;
    }
    if (outcome != Outcome::done) [[unlikely]] {
        refuse(outcome, expected_);
        return Verdict::accepted;
    }

    awaiting_resend_ = false;
    if (request.format().ends_message)
        ++msn_;
    if (fetches) {
        // Its response acknowledges all before it.
        owed_.reset();
        expected_ = slot(fetch_count_ - 1).end;
    } else {
        if (owed_ || request.bth().get(Bth::ack_request))
            owed_ = Acknowledgement{expected_};
        ++expected_;
    }
    qp_.attr.rq_psn = qp_.psns.wrap(expected_);
    return Verdict::accepted;
}

/// Nothing is carried out again, except that a read fetches its data anew.
[[gnu::noinline]] void Responder::take_duplicate(const wire::PacketView& request,
                                                 Sequence sequence) noexcept {
    if (!is_fetch(request)) {
        if (request.bth().get(Bth::ack_request) && (!owed_ || owed_->sequence < sequence))
            owed_ = Acknowledgement{sequence};
        return;
    }
    const std::uint64_t remembered = std::min<std::uint64_t>(fetch_count_, max_rd_atomic);
    for (std::uint64_t index = fetch_count_ - remembered; index != fetch_count_; ++index) {
        Fetch& fetch = slot(index);
        if (sequence < fetch.first || sequence >= fetch.end)
            continue;
        const Reth* reth = request.reth();
        const std::uint64_t offset = (sequence - fetch.first) * qp_.mtu_bytes();
        const bool same = fetch.original
                              ? reth == nullptr
                              : reth != nullptr && offset + reth->get(Reth::length) == fetch.length;
        if (same) {
            fetch.next = fetch.start = sequence;
            first_owed_ = std::min(first_owed_, index);
        }
        return;
    }
}

[[gnu::noinline]] Outcome Responder::take_fetch(const wire::PacketView& request) noexcept {
    const unsigned depth = std::min(qp_.attr.max_dest_rd_atomic, max_rd_atomic);
    const bool has_room =
        depth != 0 && (fetch_count_ < depth || slot(fetch_count_ - depth).answered);
    if (!has_room || reassembly_.in_message() || !request.payload().empty())
        return Outcome::invalid_request;

    Fetch fetch{.first = expected_, .next = expected_, .start = expected_, .msn = msn_ + 1};
    const Outcome outcome =
        request.reth() != nullptr ? prepare_read(request, fetch) : execute_atomic(request, fetch);
    if (outcome == Outcome::done) {
        fetch.end = expected_ + qp_.packets_for(fetch.length);
        slot(fetch_count_++) = fetch;
        if (fetch_count_ - first_owed_ > max_rd_atomic)
            ++first_owed_;
    }
    return outcome;
}

Outcome Responder::prepare_read(const wire::PacketView& request, Fetch& fetch) noexcept {
    const Reth& reth = *request.reth();
    fetch.source = {reth.get(Reth::address), reth.get(Reth::rkey), srqn_of(request)};
    fetch.length = reth.get(Reth::length);
    if ((qp_.attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) == 0 || fetch.length > max_message_size)
        return Outcome::invalid_request;
    if (fetch.length != 0 && !qp_.host.permits(fetch.source, fetch.length, IBV_ACCESS_REMOTE_READ))
        return Outcome::access_error;
    return Outcome::done;
}

Outcome Responder::execute_atomic(const wire::PacketView& request, Fetch& fetch) noexcept {
    const AtomicEth& eth = *request.atomic_eth();
    const RemoteAddress target{eth.get(AtomicEth::address), eth.get(AtomicEth::rkey),
                               srqn_of(request)};
    if ((qp_.attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) == 0 || target.address % 8 != 0)
        return Outcome::invalid_request;
    return qp_.host.update_remote(target, update_of(request), fetch.original.emplace())
               ? Outcome::done
               : Outcome::access_error;
}

/// An error is reported through the open receive if there is one, and otherwise as an event.
[[gnu::noinline]] void Responder::refuse(Outcome outcome, Sequence sequence) noexcept {
    const bool access = outcome == Outcome::access_error;
    NakCode code = access ? NakCode::remote_access_error : NakCode::invalid_request;
    if (outcome == Outcome::receive_faulty)
        code = NakCode::remote_operational_error;
    else if (qp_.receive_is_open)
        qp_.complete_receive({.status = access ? IBV_WC_LOC_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR});
    else if (outcome != Outcome::receive_too_short)
        failure_event_ = access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;
    owed_ = {sequence, AckKind::nak, raw(code)};
    failing_ = true;
}

void Responder::progress(Budget& budget) noexcept {
    while (qp_.receives()) {
        while (first_owed_ != fetch_count_ && slot(first_owed_).next == slot(first_owed_).end)
            ++first_owed_;
        if (first_owed_ == fetch_count_ && !owed_)
            return;
        std::byte* buffer = budget.buffer(qp_.host, qp_.attr.port_num);
        if (buffer == nullptr)
            return;
        budget.spend();
        if (first_owed_ != fetch_count_)
            send_response(slot(first_owed_), buffer);
        else
            send_acknowledgement(buffer);
    }
}

void Responder::send_response(Fetch& fetch, std::byte* buffer) noexcept {
    const std::uint64_t offset = (fetch.next - fetch.first) * qp_.mtu_bytes();
    const bool last = fetch.next + 1 == fetch.end;
    const Operation operation = fetch.original ? Operation::atomic_acknowledge
                                               : read_response(fetch.next == fetch.start, last);
    const wire::PacketBuilder packet = qp_.start_packet(
        buffer, {.opcode = make_opcode(qp_.service(), operation), .psn = qp_.psns.wrap(fetch.next)},
        last ? fetch.length - offset : qp_.mtu_bytes());
    if (Aeth* aeth = packet.aeth())
        *aeth = make_aeth(AckKind::ack, Aeth::no_credits, fetch.msn);
    if (fetch.original)
        packet.atomic_ack_eth()->set(wire::AtomicAckEth::original, *fetch.original);

    const RemoteAddress at{fetch.source.address + offset, fetch.source.rkey, fetch.source.srqn};
    if (!packet.payload().empty() && !qp_.host.read_remote(at, packet.payload())) {
        // A stray duplicate may ask for a region that has rightly gone since.
        if (!fetch.answered) {
            refuse(Outcome::access_error, fetch.next);
            first_owed_ = fetch_count_;
        }
        fetch.next = fetch.end;
        return;
    }
    qp_.host.transmit(qp_.attr.port_num, packet.bytes());
    ++fetch.next;
    fetch.answered |= last;
}

void Responder::send_acknowledgement(std::byte* buffer) noexcept {
    const wire::PacketBuilder packet =
        qp_.start_packet(buffer,
                         {.opcode = make_opcode(qp_.service(), Operation::acknowledge),
                          .psn = qp_.psns.wrap(owed_->sequence)},
                         0);
    *packet.aeth() = make_aeth(owed_->kind, owed_->value, msn_);
    owed_.reset();
    qp_.host.transmit(qp_.attr.port_num, packet.bytes());
    if (failing_)
        qp_.state = IBV_QPS_ERR;
    if (failure_event_)
        qp_.host.raise(*failure_event_);
}

}  // namespace ibdk::transport
