// The engine's data path.
#include "drivers/hfi1/engine.hpp"

#include <algorithm>

namespace ibdk::hfi1 {
namespace {

using transport::Verdict;

constexpr unsigned arrivals_per_round = 256;
constexpr unsigned packets_per_turn = 64;

}  // namespace

void Engine::progress() noexcept {
    const auto take_arrival = [this](const Arrival& arrival) { take(arrival, Qpn{}); };
    smp_context_.poll(arrivals_per_round / 2, take_arrival);
    data_context_.poll(arrivals_per_round, take_arrival);
    while (Packet* packet = looped_.pop_front()) {
        take(Framing::loop_back(*packet), packet->deaf);
        transmitter_.pool().give_back(*packet);
    }
    if (!timed_.empty())
        serve_timers();
    transmitter_.progress();
    if (!ready_.empty()) {
        take_turns();
        transmitter_.progress();
    }
}

void Engine::kick(Endpoint& endpoint) noexcept {
    // One that is in the queue is short of buffers, and keeps its place.
    if (!ready_.is_listed(endpoint) && run(endpoint))
        wake(endpoint);
    transmitter_.progress();
}

/// A QP that got no buffer stays where it is, ahead of those that did.
void Engine::take_turns() noexcept {
    const Endpoint* const last = ready_.back();
    for (Endpoint *endpoint = ready_.front(), *next = nullptr;; endpoint = next) {
        next = ready_.after(*endpoint);
        const std::uint64_t built_before = packets_built_;
        const bool has_more = run(*endpoint);
        if (!has_more || packets_built_ != built_before)
            ready_.remove(*endpoint);
        if (has_more)
            wake(*endpoint);
        if (endpoint == last)
            return;
    }
}

/// Returns whether it needs another turn. One with a packet waiting is resumed when that has gone.
bool Engine::run(Endpoint& endpoint) noexcept {
    const std::uint64_t resent_before = endpoint.protocol.counters().retransmits;
    const bool has_more = endpoint.protocol.progress(packets_per_turn);
    counters_.retransmits += endpoint.protocol.counters().retransmits - resent_before;
    if (const Clock::Duration deadline = endpoint.protocol.deadline();
        deadline != transport::QueuePair::never) {
        next_deadline_ = std::min(next_deadline_, deadline);
        if (!timed_.is_listed(endpoint))
            timed_.push_back(endpoint);
    }
    return has_more && endpoint.waiting == nullptr;
}

/// Deadlines mostly move on, so they are looked at only when the earliest ever seen has come.
void Engine::serve_timers() noexcept {
    const Clock::Duration now = bus().clock().now();
    if (now < next_deadline_)
        return;
    next_deadline_ = transport::QueuePair::never;
    for (Endpoint *endpoint = timed_.front(), *next = nullptr; endpoint != nullptr;
         endpoint = next) {
        next = timed_.after(*endpoint);
        const Clock::Duration deadline = endpoint->protocol.deadline();
        if (deadline <= now)
            wake(*endpoint);
        if (deadline <= now || deadline == transport::QueuePair::never)
            timed_.remove(*endpoint);
        else
            next_deadline_ = std::min(next_deadline_, deadline);
    }
}

void Engine::take(const Arrival& arrival, Qpn deaf) noexcept {
    const std::optional<wire::PacketView> packet = framing_.unframe(arrival);
    if (!packet) {
        ++counters_.malformed;
        return;
    }
    const Lid dlid = packet->lrh().get(wire::Lrh::dlid);
    if (!is_multicast(dlid)) {
        if (Endpoint* endpoint = numbers_.find(raw(packet->bth().get(wire::Bth::dest_qpn))))
            deliver(*endpoint, *packet);
        else
            ++counters_.no_qp;
    } else if (packet->grh() != nullptr) {
        const auto [first, end] = groups_.equal_range({(*packet->grh())[wire::Grh::dgid], dlid});
        for (auto member = first; member != end; ++member)
            if (member->second->qpn != deaf)
                deliver(*member->second, *packet);
    } else {
        ++counters_.malformed;
    }
}

void Engine::deliver(Endpoint& endpoint, const wire::PacketView& packet) noexcept {
    const Verdict verdict = endpoint.protocol.receive(packet, 1);
    if (verdict != Verdict::accepted) {
        counters_.pkey_violations += verdict == Verdict::bad_pkey ? 1 : 0;
        counters_.qkey_violations += verdict == Verdict::bad_qkey ? 1 : 0;
        counters_.no_receive += verdict == Verdict::no_receive ? 1 : 0;
    }
    if (packet.deth() != nullptr && endpoint.protocol.state() != IBV_QPS_ERR)
        return;
    if (packet.bth().get(wire::Bth::ack_request))
        Transmitter::hurry(endpoint);
    wake(endpoint);
}

void Engine::transmit(Endpoint& endpoint, std::span<std::byte> bytes) noexcept {
    using enum Framing::Reach;
    ++packets_built_;
    Packet& packet = transmitter_.pool().take();
    const wire::PacketView built = *wire::PacketView::parse(bytes);
    const wire::Operation operation = operation_of(built.bth().get(wire::Bth::opcode));
    // The data of a long read is no more urgent than that of a write.
    const bool urgent =
        is_response(operation) && built.payload().size() <= Transmitter::pio_threshold;
    const auto [reach, vl] = framing_.frame(packet, built);
    if (reach == self) {
        packet.deaf = {};
        looped_.push_back(packet);
        return;
    }
    if (reach == group)
        loop_back_copy(packet, endpoint.deaf_to_own_multicast ? endpoint.qpn : Qpn{});
    if (reach == nowhere || state_ < (vl == management_vl ? IBV_PORT_INIT : IBV_PORT_ACTIVE)) {
        ++counters_.discards;
        transmitter_.pool().give_back(packet);
        return;
    }
    transmitter_.send(endpoint, packet, endpoint.qpn, vl, built.payload().size(), urgent);
}

void Engine::loop_back_copy(const Packet& packet, Qpn deaf) noexcept {
    if (groups_.empty())
        return;
    if (transmitter_.pool().peek(true) == nullptr) {
        ++counters_.discards;
        return;
    }
    Packet& copy = transmitter_.pool().take();
    copy.offset = packet.offset;
    copy.size = packet.size;
    copy.deaf = deaf;
    std::copy_n(packet.start(), packet.size, copy.start());
    looped_.push_back(copy);
}

void Engine::raise(ibv_event_type type, std::uint32_t number, std::uint8_t port) noexcept {
    if (events_.size() < events_.capacity())
        events_.push_back({type, number, port});
    else
        ++counters_.lost_events;
}

}  // namespace ibdk::hfi1
