// A slave's QP 1: a UD QP that talks only to the master's tunnel QP.
#pragma once

#include <ibdk/buffer.hpp>

#include "lib/demux/link.hpp"
#include "lib/demux/tunnel_headers.hpp"

namespace ibdk::demux {

class ProxyQp;

/// Shows each completion as it would be on a real QP 1.
class ProxyCq final : public CompletionQueue {
public:
    explicit ProxyCq(std::shared_ptr<CompletionQueue> real) noexcept : real_(std::move(real)) {}

    std::uint32_t number() const noexcept override { return real_->number(); }
    std::uint32_t capacity() const noexcept override { return real_->capacity(); }
    std::size_t poll_burst(std::span<WorkCompletion> out) noexcept override;

private:
    friend class ProxyQp;

    std::shared_ptr<CompletionQueue> real_;
    ProxyQp* qp_ = nullptr;
};

/// It takes Datagram and Receive, which is all that MADs need.
class ProxyQp final : public QueuePair {
public:
    ProxyQp(std::shared_ptr<Device> slave, std::shared_ptr<Link> link, const QpConfig& config);
    ~ProxyQp() override;

    std::size_t post_send(std::span<const Datagram> burst) noexcept override;
    std::size_t post_send(std::span<const SendRequest> burst) noexcept override;
    std::size_t post_receive(std::span<const Receive> burst) noexcept override;
    std::size_t post_receive(std::span<const ScatterReceive> burst) noexcept override;

    void follow_port() noexcept;
    void translate(WorkCompletion& completion) noexcept;

private:
    /// Where the start of each arrival is scattered to.
    struct Prefix {
        std::array<std::byte, grh_size> unused_grh;
        ArrivalHeader header;
    };

    static constexpr std::size_t chunk = 32;

    void do_modify(const ibv_qp_attr& attr, int mask, ibv_qp_state from, ibv_qp_state to) override;
    ibv_qp_attr do_query() override;
    void do_attach(const Gid& mgid, Lid mlid) override;
    void do_detach(const Gid& mgid, Lid mlid) override;
    std::size_t refuse(std::size_t count, Refusal reason) noexcept;
    ibv_sge sge_of(const auto& object) const noexcept {
        return region_->sge(std::as_bytes(std::span(&object, 1)));
    }

    std::shared_ptr<Link> link_;
    std::shared_ptr<ProxyCq> send_cq_;
    std::shared_ptr<ProxyCq> recv_cq_;
    std::uint32_t epoch_;
    Loopback loopback_;
    Buffer memory_;
    std::shared_ptr<MemoryRegion> region_;
    /// Rings, used in the order of the queues.
    std::span<TunnelHeader> headers_;
    std::span<Prefix> prefixes_;
    std::uint64_t sends_ = 0;
    std::uint64_t receives_posted_ = 0;
    std::uint64_t receives_completed_ = 0;
    std::shared_ptr<QueuePair> real_;  // last, so that it goes before its buffers
};

}  // namespace ibdk::demux
