#include "lib/demux/tunnel_qp.hpp"

#include "lib/wire/packet_headers.hpp"

#include <algorithm>
#include <utility>

namespace ibdk::demux {
namespace {

using wire::Grh;

/// The GRH that `reversed` was made from, which lib/mad has not kept.
Grh original_grh(const AddressHandle& reversed, const Gid& own) noexcept {
    Grh grh;
    grh.set(Grh::ip_version, Grh::version)
        .set(Grh::traffic_class, reversed.traffic_class)
        .set(Grh::flow_label, reversed.flow_label)
        .set(Grh::next_header, Grh::next_is_bth);
    grh[Grh::sgid] = reversed.dgid;
    grh[Grh::dgid] = own;
    return grh;
}

}  // namespace

TunnelQp::TunnelQp(Link& link)
    : link_(link),
      epoch_(link.port.epoch()),
      port_(link.port.state()),
      loopback_(Loopback::of(*port_)),
      memory_(depth * (sizeof(Slot) + sizeof(Inbound)), link.device->info().numa_node),
      slots_(reinterpret_cast<Slot*>(memory_.data()), depth),
      outbox_(reinterpret_cast<Inbound*>(slots_.data() + depth), depth),
      pd_(link.device->create_pd()),
      region_(pd_->register_memory(memory_.bytes(), IBV_ACCESS_LOCAL_WRITE)),
      send_cq_(link.device->create_cq(depth)),
      recv_cq_(link.device->create_cq(depth)),
      qp_(link.device->create_qp({.type = QpType::ud,
                                  .pd = pd_,
                                  .send_cq = send_cq_,
                                  .recv_cq = recv_cq_,
                                  .cap = {depth, depth, 1, 1},
                                  .signal_all = true,
                                  .internal = link.device->info().capabilities.internal_qps})) {
    link.tunnel_qpn = qp_->number();
    unposted_.reserve(depth);
    spare_.reserve(depth);
    start();
}

/// What was in the tunnel is lost, as it could be on the wire, and its senders try again.
void TunnelQp::start() {
    qp_->modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    link_.initialise(*qp_, loopback_.pkey_index);
    qp_->modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    qp_->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
    failed_ = false;
    completed_ = queued_;
    waiting_ = {};
    unposted_.clear();
    spare_.clear();
    for (std::uint32_t index = 0; index < depth; ++index)
        repost(index);
    flush();
}

void TunnelQp::repost(std::uint64_t index) noexcept {
    spare_.push_back({region_->sge(std::as_bytes(slots_.subspan(index, 1))), index});
}

bool TunnelQp::send(std::span<const std::byte> mad, const mad::Address& peer,
                    std::uint16_t pkey_index) noexcept {
    const Qpn proxy = link_.proxy_qpn.load();
    if (queued_ - completed_ == depth || proxy == Qpn{})
        return false;
    const std::span<Inbound> slot = outbox_.subspan(queued_++ % depth, 1);
    Inbound& inbound = slot.front();
    inbound.header = ArrivalHeader()
                         .set(ArrivalHeader::src_qpn, peer.qpn)
                         .set(ArrivalHeader::grh, peer.ah.is_global)
                         .set(ArrivalHeader::path_bits, peer.ah.src_path_bits)
                         .set(ArrivalHeader::pkey_index, pkey_index)
                         .set(ArrivalHeader::sl, peer.ah.sl)
                         .set(ArrivalHeader::slid, peer.ah.dlid);
    if (peer.ah.is_global)
        Grh::at(inbound.grh.data()) = original_grh(peer.ah, port_->gids[link_.number]);
    std::ranges::copy(mad.first(wire::mad_size), inbound.mad.begin());
    unposted_.push_back({.buffer = region_->sge(std::as_bytes(slot)),
                         .to = {&loopback_.path, proxy, link_.qkey()}});
    return true;
}

void TunnelQp::flush() noexcept {
    // Both queues have room for all that we have, so only a failed QP takes less.
    if (!spare_.empty())
        failed_ |= qp_->post_receive(spare_) != spare_.size();
    if (!unposted_.empty())
        failed_ |= qp_->post_send(unposted_) != unposted_.size();
    spare_.clear();
    unposted_.clear();
}

void TunnelQp::reap() noexcept {
    std::array<WorkCompletion, 64> completions;
    for (std::size_t count = 1; count != 0 && completed_ != queued_; completed_ += count) {
        count = send_cq_->poll_burst(completions);
        for (const WorkCompletion& completion : std::span(completions).first(count))
            failed_ |= completion.status != IBV_WC_SUCCESS;
    }
}

std::size_t TunnelQp::poll(const std::function<bool(Outbound*)>& take) {
    if (link_.port.epoch() != epoch_) {
        epoch_ = link_.port.epoch();
        port_ = link_.port.state();
        const Loopback before = std::exchange(loopback_, Loopback::of(*port_));
        failed_ |= before.pkey_index != loopback_.pkey_index;
    }
    reap();
    if (failed_)
        start();

    if (waiting_.empty())
        waiting_ = std::span(arrivals_).first(recv_cq_->poll_burst(arrivals_));
    std::size_t taken = 0;
    for (const WorkCompletion& completion : waiting_) {
        failed_ |= completion.status == IBV_WC_WR_FLUSH_ERR;
        const bool sound = completion.status == IBV_WC_SUCCESS &&
                           completion.byte_len == sizeof(Slot) &&
                           loopback_.brought(completion, link_.proxy_qpn.load());
        if (!failed_ && !take(sound ? &slots_[completion.wr_id].datagram : nullptr))
            break;
        repost(completion.wr_id);
        ++taken;
    }
    waiting_ = waiting_.subspan(taken);
    return taken;
}

}  // namespace ibdk::demux
