#include "lib/demux/tunnel_qp.hpp"

#include "lib/wire/packet_headers.hpp"

#include <algorithm>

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
      queue_(*link.device, link.port.number(),
             {.depth = 512,
              .largest_send = sizeof(Inbound),
              .largest_receive = sizeof(Outbound),
              .internal = link.device->info().capabilities.internal_qps}) {
    link.tunnel_qpn = queue_.qp().number();
    start();
}

/// What was in the tunnel is lost, as it could be on the wire, and its senders try again.
void TunnelQp::start() {
    pkey_index_.reset();
    waiting_ = {};
    queue_.reset();
    queue_.start(loopback_.pkey_index, link_.qkey());
    pkey_index_ = loopback_.pkey_index;
}

bool TunnelQp::send(std::span<const std::byte> mad, const mad::Address& peer,
                    std::uint16_t pkey_index) noexcept {
    const Qpn proxy = link_.proxy_qpn.load();
    if (queue_.room() == 0 || proxy == Qpn{})
        return false;
    auto& inbound = *reinterpret_cast<Inbound*>(
        queue_.queue({&loopback_.path, proxy, link_.qkey()}, sizeof(Inbound)));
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
    return true;
}

void TunnelQp::flush() noexcept {
    queue_.refill();
    queue_.flush();
}

std::size_t TunnelQp::poll(const std::function<bool(Outbound*)>& take) {
    if (link_.port.epoch() != epoch_) {
        epoch_ = link_.port.epoch();
        port_ = link_.port.state();
        loopback_ = Loopback::of(*port_);
    }
    queue_.reap();
    if (queue_.faulted() || pkey_index_ != loopback_.pkey_index)
        start();

    constexpr std::size_t burst = 64;
    if (waiting_.empty())
        waiting_ = queue_.receive(burst);
    std::size_t taken = 0;
    for (const WorkCompletion& completion : waiting_) {
        const bool sound = completion.status == IBV_WC_SUCCESS &&
                           completion.byte_len == grh_size + sizeof(Outbound) &&
                           loopback_.brought(completion, link_.proxy_qpn.load());
        if (completion.status != IBV_WC_WR_FLUSH_ERR &&
            !take(sound ? reinterpret_cast<Outbound*>(queue_.payload(completion)) : nullptr))
            break;
        queue_.give_back(completion);
        ++taken;
    }
    waiting_ = waiting_.subspan(taken);
    return taken;
}

}  // namespace ibdk::demux
