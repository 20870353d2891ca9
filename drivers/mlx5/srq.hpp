// Shared receive queues.
#pragma once

#include "drivers/mlx5/cq.hpp"
#include "drivers/mlx5/memory.hpp"

namespace ibdk::mlx5 {

class Srq final : public SharedReceiveQueue {
public:
    /// Under ISSI 0 even a plain SRQ's context names an XRC domain and a CQ, so `xrcdn` and `cq`
    /// are always given; `is_xrc` tells whether they are meant.
    Srq(const SrqConfig& config, std::shared_ptr<Pd> pd, bool is_xrc, std::uint32_t xrcdn,
        std::shared_ptr<Cq> cq);
    ~Srq() override;

    Hca& hca() const noexcept { return pd_->hca(); }
    bool is_xrc() const noexcept { return is_xrc_; }
    SrqRing& ring() noexcept { return ring_; }

    std::uint32_t number() const noexcept override { return srq_->number(); }
    std::size_t post_receive(std::span<const Receive> burst) noexcept override;
    std::size_t post_receive(std::span<const ScatterReceive> burst) noexcept override;
    ibv_srq_attr query() override;
    void arm(std::uint32_t limit) override;

private:
    struct Commands;

    Command describe(std::uint32_t xrcdn) const;

    std::shared_ptr<Pd> pd_;
    std::shared_ptr<XrcDomain> xrcd_;
    std::shared_ptr<Cq> cq_;
    bool is_xrc_;
    const Commands& commands_;
    ReceiveGeometry geometry_;
    driver::DmaBuffer wqes_;
    driver::RecordPool::Record record_;
    SrqRing ring_;
    std::optional<FirmwareObject> srq_;  // optional, to go before the CQ is cleaned
};

}  // namespace ibdk::mlx5
