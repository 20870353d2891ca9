// The master's end of one slave's tunnel.
#pragma once

#include <ibdk/buffer.hpp>
#include <ibdk/mad.hpp>

#include "lib/demux/link.hpp"
#include "lib/demux/tunnel_headers.hpp"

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
    struct Slot {
        std::array<std::byte, grh_size> unused_grh;
        Outbound datagram;
    };

    static constexpr std::uint32_t depth = 512;

    void start();
    void repost(std::uint64_t index) noexcept;
    void reap() noexcept;

    const Link& link_;
    std::uint32_t epoch_;
    std::shared_ptr<const PortState> port_;
    Loopback loopback_;
    Buffer memory_;
    std::span<Slot> slots_;
    std::span<Inbound> outbox_;
    std::shared_ptr<ProtectionDomain> pd_;
    std::shared_ptr<MemoryRegion> region_;
    std::shared_ptr<CompletionQueue> send_cq_;
    std::shared_ptr<CompletionQueue> recv_cq_;
    std::shared_ptr<QueuePair> qp_;
    std::vector<Datagram> unposted_;
    std::vector<Receive> spare_;
    std::uint64_t queued_ = 0;
    std::uint64_t completed_ = 0;
    std::array<WorkCompletion, 64> arrivals_{};
    std::span<WorkCompletion> waiting_;
    bool failed_ = false;
};

}  // namespace ibdk::demux
