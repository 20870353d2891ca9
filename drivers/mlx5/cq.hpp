// Completion queues.
#pragma once

#include "drivers/mlx5/hw/cqe.hpp"
#include "drivers/mlx5/receive_ring.hpp"
#include "drivers/mlx5/send_ring.hpp"
#include "drivers/mlx5/srq_ring.hpp"
#include "lib/driver/number_map.hpp"

namespace ibdk::mlx5 {

/// What a CQ needs of a QP to turn its CQEs into completions.
struct QpRings {
    SendRing* send = nullptr;
    ReceiveRing* receive = nullptr;
    SrqRing* srq = nullptr;
    Qpn number{};  ///< as the application knows it
    bool is_datagram = false;
    bool is_gsi = false;
};

class Cq final : public CompletionQueue {
public:
    Cq(std::shared_ptr<Hca> hca, std::uint32_t min_entries);

    Hca& hca() const noexcept { return *hca_; }
    std::uint32_t number() const noexcept override { return cq_.number(); }
    std::uint32_t capacity() const noexcept override { return size_ - 1; }
    std::size_t poll_burst(std::span<WorkCompletion> out) noexcept override;

    driver::NumberMap<const QpRings>& qps() noexcept { return qps_; }
    /// XRC receives come through a QP of no CQ, so they are told apart by their SRQ.
    driver::NumberMap<SrqRing>& xrc_srqs() noexcept { return xrc_srqs_; }

    /// Remove the completions of a QP that hardware no longer runs, or of an XRC SRQ that is gone.
    void clean_qp(std::uint32_t qpn, SrqRing* srq) noexcept;
    void clean_xrc_srq(std::uint32_t srqn) noexcept;

    /// The register that QPs of the medium latency class share: they have this CQ's thread.
    std::shared_ptr<DoorbellRegister> medium_register();

private:
    hw::Cqe64& entry(std::uint32_t index) const noexcept;
    bool is_ready(std::uint32_t index) const noexcept;
    bool decode(const hw::Cqe64& cqe, WorkCompletion& completion) noexcept;
    template <class Doomed>
    void remove_if(Doomed doomed) noexcept;

    std::shared_ptr<Hca> hca_;
    std::uint32_t size_;
    std::uint32_t consumer_index_ = 0;
    driver::NumberMap<const QpRings> qps_;
    driver::NumberMap<SrqRing> xrc_srqs_;
    std::weak_ptr<DoorbellRegister> medium_register_;
    driver::DmaBuffer ring_;
    driver::RecordPool::Record record_;
    FirmwareObject cq_;
};

}  // namespace ibdk::mlx5
