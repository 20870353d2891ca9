#include "drivers/mlx5/event_decoder.hpp"

namespace ibdk::mlx5 {
namespace {

using hw::Eqe;

std::optional<Event> port_event(const Eqe& eqe) {
    using enum hw::PortChange;
    const std::uint32_t port = eqe.get(Eqe::port);
    switch (eqe.get(Eqe::port_change)) {
    case active: return Event{IBV_EVENT_PORT_ACTIVE, port};
    case down:
    case initialized: return Event{IBV_EVENT_PORT_ERR, port};
    case lid: return Event{IBV_EVENT_LID_CHANGE, port};
    case pkey: return Event{IBV_EVENT_PKEY_CHANGE, port};
    case guid: return Event{IBV_EVENT_GID_CHANGE, port};
    case client_reregister: return Event{IBV_EVENT_CLIENT_REREGISTER, port};
    }
    return std::nullopt;
}

}  // namespace

std::optional<Event> EventDecoder::decode(const Eqe& eqe) {
    using enum hw::EventType;
    switch (eqe.get(Eqe::type)) {
    case path_mig: return qp_event(IBV_EVENT_PATH_MIG, eqe);
    case path_mig_failed: return qp_event(IBV_EVENT_PATH_MIG_ERR, eqe);
    case comm_est: return qp_event(IBV_EVENT_COMM_EST, eqe);
    case sq_drained: return qp_event(IBV_EVENT_SQ_DRAINED, eqe);
    case wq_catas_error: return qp_event(IBV_EVENT_QP_FATAL, eqe);
    case wq_inval_req_error: return qp_event(IBV_EVENT_QP_REQ_ERR, eqe);
    case wq_access_error: return qp_event(IBV_EVENT_QP_ACCESS_ERR, eqe);
    case srq_last_wqe: return qp_event(IBV_EVENT_QP_LAST_WQE_REACHED, eqe);
    case srq_limit: return Event{IBV_EVENT_SRQ_LIMIT_REACHED, eqe.get(Eqe::number)};
    case srq_catas_error: return Event{IBV_EVENT_SRQ_ERR, eqe.get(Eqe::number)};
    case cq_error: return Event{IBV_EVENT_CQ_ERR, eqe.get(Eqe::error_cqn)};
    case port_change: return port_event(eqe);
    default: return std::nullopt;
    }
}

Event EventDecoder::qp_event(ibv_event_type type, const Eqe& eqe) {
    const std::uint32_t qpn = eqe.get(Eqe::number);
    const std::lock_guard lock(mutex_);
    const auto special = special_qps_.find(qpn);
    if (special == special_qps_.end())
        return {type, qpn};
    return {type, raw(special->second.first), special->second.second};
}

void EventDecoder::add_special_qp(std::uint32_t qpn, Qpn number, std::uint8_t port) {
    const std::lock_guard lock(mutex_);
    special_qps_[qpn] = {number, port};
}

void EventDecoder::remove_special_qp(std::uint32_t qpn) noexcept {
    const std::lock_guard lock(mutex_);
    special_qps_.erase(qpn);
}

void EventDecoder::raise_when(std::shared_ptr<const std::atomic<bool>> condition,
                              const Event& event) {
    const std::lock_guard lock(mutex_);
    pending_.push_back({std::move(condition), event});
}

void EventDecoder::take_raised(std::vector<Event>& events) {
    const std::lock_guard lock(mutex_);
    std::erase_if(pending_, [&](const Pending& pending) {
        const bool lapsed = pending.condition.use_count() == 1;
        const bool due = pending.condition->load(std::memory_order_acquire);
        if (due)
            events.push_back(pending.event);
        return due || lapsed;
    });
}

}  // namespace ibdk::mlx5
