#include "lib/mad/channel.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace ibdk::mad {

using Stage = Outgoing::Stage;

Channel::Channel(PortContext& context, QpType type)
    : context_(context),
      smi_(type == QpType::smi),
      ring_(std::bit_ceil(context.config.send_depth)),
      mask_(ring_.size() - 1),
      datagrams_(ring_.size()),
      memory_(ring_.size() * context.largest_mad, context.device->info().numa_node),
      region_(context.pd->register_memory(memory_.bytes(), 0)),
      send_cq_(context.device->create_cq(ring_.size())),
      receives_(context),
      qps_(context, type, send_cq_, receives_) {
    backlogged_.reserve(ring_.size());
    for (std::size_t index = 0; index < ring_.size(); ++index)
        ring_[index].mad = memory_.data() + index * context.largest_mad;
}

Channel::~Channel() {
    const auto ready = [](const Lane* lane) { return lane->state == Lane::State::ready; };
    flush();
    while (wait_for_adapter() && qps_.current() && std::ranges::any_of(backlogged_, ready))
        flush();
}

void Channel::flush() noexcept {
    // Until the QPs match the table, an index may stand for another partition than it did.
    if (!qps_.current())
        return;
    for (routed_ = std::max(routed_, head_); routed_ != tail_; ++routed_)
        if (Outgoing& out = at(routed_); out.stage == Stage::unrouted)
            route(out);

    std::erase_if(backlogged_, [this](Lane* lane) {
        if (lane->state == Lane::State::ready)
            post(*lane);
        lane->listed = !lane->waiting.empty();
        return !lane->listed;
    });
}

void Channel::route(Outgoing& out) noexcept {
    if (!smi_ && !context_.locate(out.to))
        return out.finish(Outcome::no_pkey);
    Lane* const lane = qps_.sender(out.to.pkey_index);
    if (lane == nullptr && qps_.creating())
        return;  // each care() brings it here again
    if (lane == nullptr || lane->state == Lane::State::broken)
        return out.finish(Outcome::failed);
    out.stage = Stage::waiting;
    out.lane = lane;
    lane->waiting.push(out);
    if (!std::exchange(lane->listed, true))
        backlogged_.push_back(lane);
}

void Channel::unroute() noexcept {
    for (Lane* lane : backlogged_) {
        while (!lane->waiting.empty())
            lane->waiting.pop().stage = Stage::unrouted;
        lane->listed = false;
    }
    backlogged_.clear();
    routed_ = head_;
}

void Channel::post(Lane& lane) noexcept {
    const std::size_t count = std::min(lane.waiting.size(), lane.depth - lane.posted.size());
    if (count == 0)
        return;
    const Outgoing* out = lane.waiting.front();
    for (std::size_t index = 0; index < count; ++index, out = out->next)
        datagrams_[index] = {.buffer = region_->sge(out->bytes()),
                             .wr_id = reinterpret_cast<std::uintptr_t>(out),
                             .to = {&out->to.ah, out->to.qpn, out->to.qkey},
                             .pkey_index = out->to.pkey_index};
    // One completion stands for the whole burst.
    datagrams_[count - 1].flags = IBV_SEND_SIGNALED;

    const std::size_t taken = lane.qp->post_send(std::span(datagrams_.data(), count));
    for (std::size_t index = 0; index < taken; ++index) {
        Outgoing& posted = lane.waiting.pop();
        posted.stage = Stage::posted;
        lane.posted.push(posted);
    }
    if (taken < count) [[unlikely]] {
        // The queue had room, so the QP or this request is at fault.
        if (lane.qp->refusal() != Refusal::wrong_state)
            lane.waiting.pop().finish(Outcome::failed);
        qps_.fault(lane);
    }
}

void Channel::reap() noexcept {
    if (size() == 0)
        return;
    std::array<WorkCompletion, burst_size> completions;
    std::size_t count = 0;
    do {
        count = send_cq_->poll_burst(completions);
        for (const WorkCompletion& completion : std::span(completions).first(count))
            complete(completion);
    } while (count == completions.size());
}

void Channel::complete(const WorkCompletion& completion) noexcept {
    Outgoing& out = *reinterpret_cast<Outgoing*>(completion.wr_id);
    if (out.stage != Stage::posted) [[unlikely]]
        return;  // given up on, when the adapter stopped answering
    Lane& lane = *out.lane;
    // Those before it were not signalled, and a failure would have been.
    for (Outgoing* earlier = &lane.posted.pop(); earlier != &out; earlier = &lane.posted.pop()) {
        earlier->finish(Outcome::sent);
        ++lane.sent;
    }
    if (completion.status == IBV_WC_SUCCESS) [[likely]] {
        out.finish(Outcome::sent);
        ++lane.sent;
        return;
    }
    qps_.fault(lane);
    if (completion.status == IBV_WC_WR_FLUSH_ERR) {
        out.stage = Stage::unrouted;
        routed_ = head_;
    } else {
        out.finish(Outcome::failed);
    }
}

bool Channel::wait_for_adapter() noexcept {
    return wait_until(context_.clock, std::chrono::milliseconds(50), [this] {
        reap();
        for (std::uint64_t position = head_; position != tail_; ++position)
            if (at(position).stage == Stage::posted)
                return false;
        return true;
    });
}

void Channel::quiesce() noexcept {
    if (!wait_for_adapter())
        qps_.stop_senders();
}

std::optional<Arrival> Channel::open(const WorkCompletion& completion, Address& peer) noexcept {
    Lane* const lane = qps_.find(completion.qpn);
    if (completion.status != IBV_WC_SUCCESS || lane == nullptr) [[unlikely]] {
        if (completion.status != IBV_WC_WR_FLUSH_ERR)
            ++context_.counters.receive_errors;
        if (lane != nullptr)
            qps_.fault(*lane);
        return std::nullopt;
    }
    ++lane->received;
    ++context_.counters.received;
    std::byte* const grh = receives_.grh(completion);
    const std::size_t length = completion.byte_len - grh_size;
    if (length != mad_size) [[unlikely]] {
        if (length < sizeof(umad_hdr) || length > context_.largest_mad) {
            ++context_.counters.malformed;
            return std::nullopt;
        }
        if (length < mad_size)
            std::memset(grh + grh_size + length, 0, mad_size - length);
    }

    peer = {.ah = {.dlid = completion.slid,
                   .sl = completion.sl,
                   .src_path_bits = completion.dlid_path_bits},
            .qpn = completion.src_qpn,
            .qkey = smi_ ? 0 : gsi_qkey};
    if (lane->pkey.valid()) {
        peer.pkey = lane->pkey;
        peer.pkey_index = lane->pkey_index;
        context_.locate(peer);
    } else if (!smi_) {
        peer.pkey = completion.pkey;
        context_.resolve(peer);
    }

    Arrival arrival{{grh + grh_size, length}, &completion};
    if ((completion.flags & IBV_WC_GRH) != 0) [[unlikely]] {
        arrival.grh = {grh, grh_size};
        reverse_grh(grh, peer.ah);
    }
    return arrival;
}

void Channel::reverse_grh(const std::byte* grh, AddressHandle& ah) const noexcept {
    ibv_grh header;
    std::memcpy(&header, grh, sizeof header);
    const std::uint32_t flow = be32toh(header.version_tclass_flow);
    ah.is_global = true;
    ah.hop_limit = 0xff;
    ah.traffic_class = flow >> 20;
    ah.flow_label = flow & 0xf'ffff;
    ah.dgid = std::bit_cast<Gid>(header.sgid);
    // A GID that is not in the table, such as the SA's well-known one, is answered from entry 0.
    const std::vector<Gid>& gids = context_.state().gids;
    const auto own = std::ranges::find(gids, std::bit_cast<Gid>(header.dgid));
    ah.sgid_index = own == gids.end() ? 0 : own - gids.begin();
}

}  // namespace ibdk::mad
