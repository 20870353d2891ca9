#include "drivers/mlx5/qp.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"
#include "lib/qp/qp_transitions.hpp"

#include <bit>

namespace ibdk::mlx5 {

using hw::QpContext;
using hw::QpMessage;

Qp::Qp(const Owner& owner, const QpConfig& config, std::shared_ptr<XrcDomain> xrcd,
       std::uint32_t xrcdn)
    : QueuePair(owner.device, config),
      hca_(owner.hca),
      events_(owner.events),
      pd_(own<Pd>(hca_, config.pd, "create QP: the protection domain")),
      send_cq_(own<Cq>(hca_, config.send_cq, "create QP: the send CQ")),
      recv_cq_(type_ == QpType::xrc_send
                   ? nullptr
                   : own<Cq>(hca_, config.recv_cq, "create QP: the receive CQ")),
      srq_(own<Srq>(hca_, config.srq, "create QP: the SRQ")),
      xrcd_(std::move(xrcd)),
      record_(hca_.records()),
      encoder_(hca_, type_) {
    if (srq_ && srq_->is_xrc())
        reject("create QP: an XRC SRQ is reached through its domain, not given to a QP");
    try {
        create(config, owner.placeholders, xrcdn);
        for (Cq* cq : {send_cq_.get(), recv_cq_.get()})
            if (cq != nullptr)
                cq->qps().insert(qpn_, rings_);
        if (special_port_ != 0)
            events_.add_special_qp(qpn_, number_, special_port_);
    } catch (...) {
        withdraw();
        throw;
    }
}

Qp::~Qp() {
    withdraw();
}

std::shared_ptr<DoorbellRegister> Qp::choose_doorbell(LatencyClass latency) {
    switch (latency) {
    case LatencyClass::high: return hca_.uars().private_register();
    case LatencyClass::medium: return send_cq_->medium_register();
    default: return hca_.uars().shared_register();
    }
}

void Qp::create(const QpConfig& config, const Placeholders& placeholders, std::uint32_t xrcdn) {
    const hw::HcaCap& cap = hca_.caps().general;
    const SendGeometry send = send_geometry(config, cap);
    const ReceiveGeometry receive = receive_geometry(config);
    if (send.blocks != 0 || receive.entries != 0)
        wqes_.emplace(hca_.bus(), receive.bytes() + send.bytes());
    const auto doorbell = choose_doorbell(send.blocks != 0 ? config.latency : LatencyClass::low);
    const std::uint32_t pdn = (pd_ ? pd_ : placeholders.pd)->number();

    identity_.set(QpContext::st, service_type(type_))
        .set(QpContext::pm_state, hw::PmState::migrated)
        .set(QpContext::pd, pdn)
        .set(QpContext::cqn_snd, (send_cq_ ? send_cq_ : placeholders.cq)->number())
        .set(QpContext::cqn_rcv, (recv_cq_ ? recv_cq_ : placeholders.cq)->number())
        .set(QpContext::deth_sqpn, config.source_qpn_1 ? raw(gsi_qpn) : 0)
        .set(QpContext::dbr_addr, record_.iova());

    QpMessage in;
    QpContext& context = in[QpMessage::context] = identity_;
    context.set(QpContext::uar_page, doorbell->uar_index)
        .set(QpContext::fre, true)
        .set(QpContext::wq_signature, config.wqe_signatures)
        .set(QpContext::block_lb_mc, config.block_multicast_loopback)
        .set(QpContext::user_index, cap.get(hw::HcaCap::cqe_version) == 1 ? hw::no_user_index : 0)
        .set(QpContext::no_sq, send.blocks == 0);
    if (send.blocks != 0)
        context.set(QpContext::log_sq_size, std::countr_zero(send.blocks));
    if (receive.entries != 0)
        context.set(QpContext::log_rq_size, std::countr_zero(receive.entries))
            .set(QpContext::log_rq_stride, std::countr_zero(receive.stride / hw::segment_size));

    const auto receive_from = [&](hw::RqType type, std::uint32_t xrcd, const Srq& srq) {
        context.set(QpContext::rq_type, type)
            .set(QpContext::xrcd, xrcd)
            .set(QpContext::srqn_rmpn_xrqn, srq.number());
    };
    if (type_ == QpType::xrc_receive)
        receive_from(hw::RqType::srq, xrcdn, placeholders.xrc_srq);
    else if (type_ == QpType::xrc_send)
        receive_from(hw::RqType::srq, placeholders.empty_xrcd.number(), placeholders.xrc_srq);
    else if (srq_)
        receive_from(hw::RqType::srq, placeholders.srq_xrcd.number(), *srq_);
    else
        receive_from(receive.entries != 0 ? hw::RqType::regular : hw::RqType::zero_size,
                     placeholders.empty_xrcd.number(), placeholders.plain_srq);

    // Data that arrives in a CQE needs one, so only a QP that signals all may get reads that way.
    if (config.scatter_to_cqe && (type_ == QpType::rc || type_ == QpType::uc))
        context.set(QpContext::cs_res, QpContext::cs_res_up_to_32);
    if (config.scatter_to_cqe && type_ == QpType::rc && config.signal_all)
        context.set(QpContext::cs_req, QpContext::cs_req_up_to_32);

    Command command(hw::Command::create_qp, in);
    if (wqes_)
        command.append_pages(*wqes_);
    qpn_ = qp_.emplace(hca_.commands(), command, hw::Command::destroy_qp).number();

    number_ = special_port_ == 0 ? Qpn{qpn_} : type_ == QpType::smi ? smi_qpn : gsi_qpn;
    capacity_ = {send.max_wr, receive.entries, send.max_sge, receive.max_sge, send.max_inline_data};
    rings_ = {.srq = srq_ ? &srq_->ring() : nullptr,
              .number = number_,
              .is_datagram = type_ == QpType::ud || special_port_ != 0,
              .is_gsi = type_ == QpType::gsi};
    // The receive ring comes first in the buffer.
    using Record = hw::QpDoorbellRecord;
    if (receive.entries != 0)
        rings_.receive = &receive_.emplace(receive, wqes_->data(),
                                           record_.data() + Record::receive_counter.offset, qpn_);
    if (send.blocks != 0)
        rings_.send = &send_.emplace(
            hca_, config, send,
            SendRing::Placement{wqes_->data() + receive.bytes(),
                                record_.data() + Record::send_counter.offset, doorbell, qpn_, pdn});
}

/// Undoes as much of construction as has happened.
void Qp::withdraw() noexcept {
    if (!qp_)
        return;
    try {
        for (const Gid& mgid : groups_)
            run_multicast(hw::Command::detach_from_mcg, mgid);
        if (state_ != IBV_QPS_RESET)
            hca_.commands().run(Command::on(hw::Command::to_rst_qp, qpn_));
    } catch (const std::exception& error) {
        log(LogLevel::info, "while destroying QP {:#x}: {}", qpn_, error.what());
    }
    // Before the number is free for another thread's QP to take.
    if (special_port_ != 0)
        events_.remove_special_qp(qpn_);
    qp_.reset();
    clean_cqs();
    for (Cq* cq : {send_cq_.get(), recv_cq_.get()})
        if (cq != nullptr)
            cq->qps().erase(qpn_);
}

void Qp::clean_cqs() noexcept {
    if (recv_cq_)
        recv_cq_->clean_qp(qpn_, rings_.srq);
    if (send_cq_ && send_cq_ != recv_cq_)
        send_cq_->clean_qp(qpn_, nullptr);
}

inline bool Qp::may_post(bool has_queue, ibv_qp_state earliest) noexcept {
    if (has_queue && state_ >= earliest) [[likely]]
        return true;
    refusal_ = has_queue ? Refusal::wrong_state : Refusal::no_such_queue;
    return false;
}

std::size_t Qp::post_send(std::span<const Datagram> burst) noexcept {
    return may_post(send_ && rings_.is_datagram, IBV_QPS_RTS) ? send_->post(burst, refusal_) : 0;
}

std::size_t Qp::post_send(std::span<const SendRequest> burst) noexcept {
    return may_post(send_.has_value(), IBV_QPS_RTS) ? send_->post(burst, refusal_) : 0;
}

std::size_t Qp::post_receive(std::span<const Receive> burst) noexcept {
    return may_post(receive_.has_value(), IBV_QPS_INIT) ? receive_->post(burst, refusal_) : 0;
}

std::size_t Qp::post_receive(std::span<const ScatterReceive> burst) noexcept {
    return may_post(receive_.has_value(), IBV_QPS_INIT) ? receive_->post(burst, refusal_) : 0;
}

void Qp::run_transition(const ibv_qp_attr& attr, int mask, ibv_qp_state from, ibv_qp_state to) {
    const hw::Command command = transition_command(from, to);
    if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) {
        hca_.commands().run(Command::on(command, qpn_));
        return;
    }
    QpMessage in;
    in.set(QpMessage::qpn, qpn_)[QpMessage::context] = identity_;
    TransitionEncoder encoder = encoder_;  // kept only if firmware agrees
    encoder.encode(in, attr, mask, from, to, port_);
    hca_.commands().run(Command(command, in));
    encoder_ = encoder;
}

// Linux has no command that enters SQD, so the state is kept here: hardware stays in RTS, and the
// send ring holds new WQEs back.
void Qp::do_modify(const ibv_qp_attr& attr, int mask, ibv_qp_state from, ibv_qp_state to) {
    const bool in_sqd = to == IBV_QPS_SQD || (from == IBV_QPS_SQD && to == IBV_QPS_RTS);
    if (in_sqd && send_ && send_->draining())
        fail(std::errc::device_or_resource_busy,
             "modify QP: its send queue is still draining; poll the send CQ");
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD)
        return begin_drain((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 &&
                           attr.en_sqd_async_notify != 0);

    if (in_sqd) {
        constexpr int changeable = IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH |
                                   IBV_QP_PATH_MIG_STATE | IBV_QP_MIN_RNR_TIMER;
        if (const int fixed = mask & ~(changeable | IBV_QP_STATE | IBV_QP_CUR_STATE); fixed != 0)
            fail(std::errc::not_supported, "modify QP: mlx5 changes {} only by way of RESET",
                 attribute_names(fixed));
        if ((mask & changeable) != 0)
            run_transition(attr, mask, IBV_QPS_RTS, IBV_QPS_RTS);
    } else {
        run_transition(attr, mask, from, to);
    }

    if (to == IBV_QPS_RESET) {
        clean_cqs();
        if (send_)
            send_->reset();
        if (receive_)
            receive_->reset();
    } else if (to != IBV_QPS_SQD && send_) {
        send_->release();
    }
}

void Qp::begin_drain(bool notify) {
    auto drained = send_ ? send_->hold() : std::make_shared<const std::atomic<bool>>(true);
    if (notify)
        events_.raise_when(std::move(drained), {IBV_EVENT_SQ_DRAINED, raw(number_), special_port_});
}

ibv_qp_attr Qp::do_query() {
    const auto out = hca_.commands().run<QpMessage>(Command::on(hw::Command::query_qp, qpn_));
    ibv_qp_attr attr = decode_context(out[QpMessage::context]);
    if (state_ != IBV_QPS_SQD)
        return attr;
    if (attr.qp_state == IBV_QPS_RTS) {
        attr.qp_state = IBV_QPS_SQD;
        attr.sq_draining = send_ && send_->draining();
    } else if (send_) {
        send_->release();  // an error ended the drain, so what was held back is flushed too
    }
    return attr;
}

void Qp::run_multicast(hw::Command command, const Gid& mgid) {
    hw::McgIn in;
    in.set(hw::McgIn::qpn, qpn_)[hw::McgIn::multicast_gid] = mgid;
    hca_.commands().run(Command(command, in));
}

// The adapter finds a group by its GID alone.
void Qp::do_attach(const Gid& mgid, Lid /*mlid*/) {
    if (std::ranges::find(groups_, mgid) != groups_.end())
        return;
    groups_.reserve(groups_.size() + 1);
    run_multicast(hw::Command::attach_to_mcg, mgid);
    groups_.push_back(mgid);
}

void Qp::do_detach(const Gid& mgid, Lid /*mlid*/) {
    const auto group = std::ranges::find(groups_, mgid);
    if (group == groups_.end())
        reject("multicast: QP {:#x} is not attached to that group", qpn_);
    run_multicast(hw::Command::detach_from_mcg, mgid);
    groups_.erase(group);
}

}  // namespace ibdk::mlx5
