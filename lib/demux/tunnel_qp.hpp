// The master's end of one slave's tunnel.
#pragma once

#include <ibdk/mad.hpp>

#include "lib/demux/link.hpp"
#include "lib/demux/tunnel_headers.hpp"
#include "lib/qp/datagram_queue.hpp"

namespace ibdk::demux {

class TunnelQp {
public:
    /// Fills in Link::tunnel_qpn.
    explicit TunnelQp(Link& link);

    /// Queues a MAD for the slave, as if it had come from `peer`. False if there is no room.
    bool send(std::span<const std::byte> mad, const mad::Address& peer,
              std::uint16_t pkey_index) noexcept;
    /// Offers the slave's datagrams to `take`, in order. One that it declines is offered again at
    /// the next poll; null stands for one that is no MAD of this slave.
    std::size_t poll(const std::function<bool(Outbound*)>& take);
    void flush() noexcept;

private:
    void start();

    const Link& link_;
    std::uint32_t epoch_;
    std::shared_ptr<const PortState> port_;
    Loopback loopback_;
    DatagramQueue queue_;
    /// That of the running QP; nothing if it could not be started.
    std::optional<std::uint16_t> pkey_index_;
    std::span<const WorkCompletion> waiting_;
};

}  // namespace ibdk::demux
