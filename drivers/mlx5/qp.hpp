// Queue pairs.
#pragma once

#include "drivers/mlx5/event_decoder.hpp"
#include "drivers/mlx5/placeholders.hpp"
#include "drivers/mlx5/qp_attributes.hpp"

namespace ibdk::mlx5 {

class Qp final : public QueuePair {
public:
    /// What the device lends to all its QPs. Each keeps the device, and so these, alive.
    struct Owner {
        std::shared_ptr<ibdk::Device> device;
        Hca& hca;
        const Placeholders& placeholders;
        EventDecoder& events;
    };

    /// `xrcd` and `xrcdn` are for a receive-only XRC QP.
    Qp(const Owner& owner, const QpConfig& config, std::shared_ptr<XrcDomain> xrcd = {},
       std::uint32_t xrcdn = 0);
    ~Qp() override;

    std::size_t post_send(std::span<const Datagram> burst) noexcept override;
    std::size_t post_send(std::span<const SendRequest> burst) noexcept override;
    std::size_t post_receive(std::span<const Receive> burst) noexcept override;
    std::size_t post_receive(std::span<const ScatterReceive> burst) noexcept override;

private:
    void do_modify(const ibv_qp_attr& attr, int mask, ibv_qp_state from, ibv_qp_state to) override;
    ibv_qp_attr do_query() override;
    void do_attach(const Gid& mgid, Lid mlid) override;
    void do_detach(const Gid& mgid, Lid mlid) override;

    std::shared_ptr<DoorbellRegister> choose_doorbell(LatencyClass latency);
    void create(const QpConfig& config, const Placeholders& placeholders, std::uint32_t xrcdn);
    void run_transition(const ibv_qp_attr& attr, int mask, ibv_qp_state from, ibv_qp_state to);
    void run_multicast(hw::Command command, const Gid& mgid);
    void begin_drain(bool notify);
    void clean_cqs() noexcept;
    void withdraw() noexcept;
    bool may_post(bool has_queue, ibv_qp_state earliest) noexcept;

    Hca& hca_;
    EventDecoder& events_;
    std::shared_ptr<Pd> pd_;
    std::shared_ptr<Cq> send_cq_;
    std::shared_ptr<Cq> recv_cq_;
    std::shared_ptr<Srq> srq_;
    std::shared_ptr<XrcDomain> xrcd_;

    std::optional<driver::DmaBuffer> wqes_;
    driver::RecordPool::Record record_;
    std::optional<SendRing> send_;
    std::optional<ReceiveRing> receive_;
    QpRings rings_;

    hw::QpContext identity_;  // what firmware wants repeated in each transition
    TransitionEncoder encoder_;
    std::vector<Gid> groups_;
    std::uint32_t qpn_ = 0;             // firmware's number, which for QPs 0 and 1 is another
    std::optional<FirmwareObject> qp_;  // optional, to go before the CQs are cleaned
};

}  // namespace ibdk::mlx5
