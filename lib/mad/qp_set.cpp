#include "lib/mad/qp_set.hpp"

#include "lib/base/log.hpp"

#include <ibdk/error.hpp>

#include <algorithm>
#include <bit>

namespace ibdk::mad {
namespace {

using namespace std::chrono_literals;
using State = Lane::State;

// For completions and events that a healthy adapter gives within microseconds.
constexpr Clock::Duration patience = 1s;
// Each QP costs four firmware commands. Between batches the subnet manager gets its answers.
constexpr Clock::Duration longest_batch = 20ms;

/// The more queues there are, the smaller each is, so that together they stay in the cache; the
/// channel's ring holds what does not fit. One short of a power of two, because drivers keep a
/// spare slot.
std::uint32_t send_queue_depth(std::uint32_t queues) noexcept {
    return std::clamp(std::bit_floor(2048 / queues), 16U, 128U) - 1;
}

void move_to(QueuePair& qp, ibv_qp_state state) {
    qp.modify({.qp_state = state}, IBV_QP_STATE);
}

}  // namespace

QpSet::QpSet(PortContext& context, QpType type, std::shared_ptr<CompletionQueue> send_cq,
             ReceivePool& receives)
    : context_(context),
      receives_(receives),
      send_cq_(std::move(send_cq)),
      special_qpn_(type == QpType::smi ? smi_qpn : gsi_qpn),
      per_pkey_(type == QpType::gsi && !context.device->info().capabilities.gsi_pkey_per_request),
      source_qpn_1_(per_pkey_ && context.device->info().capabilities.source_qpn_1),
      device_events_(context.device->subscribe([alarm = alarm_](const Event& event) {
          if (event.type == IBV_EVENT_DEVICE_FATAL) {
              alarm->device_fatal = true;
              alarm->raised = true;
          }
      })) {
    if (per_pkey_) {
        srq_ = context.device->create_srq({.pd = context.pd, .max_wr = receives.depth()});
        by_index_.resize(context.state().pkeys.entries().size());
    }
    // Whatever the table holds, even nothing: QP 1 receives on every partition.
    add_lane(type, 0, Pkey{});
    refill();
    retire_stale();
    create_missing(Clock::Duration::max());
}

Lane* QpSet::find_other(Qpn qpn) const noexcept {
    const auto found = by_qpn_.find(qpn);
    return found == by_qpn_.end() ? nullptr : found->second;
}

bool QpSet::special_serves(std::size_t pkey_index) const noexcept {
    return per_pkey_ && !source_qpn_1_ && pkey_index == 0;
}

void QpSet::add_lane(QpType type, std::uint16_t pkey_index, Pkey pkey) {
    const bool receive_only = type == QpType::gsi && source_qpn_1_;
    const std::uint32_t queues =
        type == QpType::ud ? std::ranges::count_if(context_.state().pkeys.entries(), &Pkey::valid)
                           : 1;
    auto lane = std::make_unique<Lane>();
    lane->pkey_index = pkey_index;
    lane->pkey = pkey;
    lane->depth = receive_only ? 1 : std::min(send_queue_depth(queues), context_.config.send_depth);
    lane->qp = context_.device->create_qp({
        .type = type,
        .pd = context_.pd,
        .send_cq = send_cq_,
        .recv_cq = receives_.cq(),
        .srq = srq_,
        .cap = {.max_send_wr = lane->depth,
                .max_recv_wr = srq_ ? 0 : receives_.depth(),
                .max_send_sge = 1,
                .max_recv_sge = srq_ ? 0U : 1U},
        .port = context_.port.number(),
        .source_qpn_1 = type == QpType::ud && source_qpn_1_,
    });
    lane->signals = std::make_shared<Lane::Signals>();
    lane->subscription =
        lane->qp->subscribe([signals = lane->signals, alarm = alarm_](const Event& event) {
            if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED)
                signals->last_wqe = true;
            signals->fatal = true;
            alarm->raised = true;
        });
    start(*lane);
    lanes_.reserve(std::bit_ceil(lanes_.size() + 1));
    by_qpn_[lane->qp->number()] = lane.get();
    lanes_.push_back(std::move(lane));
    ++context_.counters.qps_created;
}

void QpSet::start(Lane& lane) {
    QueuePair& qp = *lane.qp;
    qp.modify({.qp_state = IBV_QPS_INIT,
               .qkey = qp.type() == QpType::smi ? 0 : gsi_qkey,
               .pkey_index = lane.pkey_index,
               .port_num = context_.port.number()},
              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_QKEY |
                  (qp.type() == QpType::ud ? IBV_QP_PORT : 0));
    move_to(qp, IBV_QPS_RTR);
    qp.modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

/// A QP that was left running would send with whichever key took its index.
void QpSet::retire_stale() noexcept {
    const PkeyTable& table = context_.state().pkeys;
    for (std::size_t index = 0; index < by_index_.size(); ++index) {
        Lane*& lane = by_index_[index];
        if (special_serves(index)) {
            lane = &special();
        } else if (lane != nullptr && lane->pkey != table.at(index)) {
            lane->retiring = true;
            drain(*std::exchange(lane, nullptr));
        }
    }
    epoch_ = context_.epoch();
    creating_ = true;
}

void QpSet::create_missing(Clock::Duration until) {
    const PkeyTable& table = context_.state().pkeys;
    for (std::size_t index = 0; index < by_index_.size(); ++index) {
        if (by_index_[index] != nullptr || !table.at(index).valid())
            continue;
        if (context_.clock.now() >= until)
            return;
        add_lane(QpType::ud, index, table.at(index));
        by_index_[index] = lanes_.back().get();
    }
    creating_ = false;
}

bool QpSet::care() noexcept {
    const Clock::Duration now = context_.clock.now();
    if (!current() || (create_again_at_ && now >= *create_again_at_))
        retire_stale();
    bool changed = creating_;
    if (creating_) {
        create_again_at_.reset();
        try {
            create_missing(context_.clock.now() + longest_batch);
        } catch (const std::exception& error) {
            report(error);
            creating_ = false;
            create_again_at_ = now + patience;
        }
    }

    alarm_->raised = false;
    const bool device_fatal = alarm_->device_fatal.exchange(false);
    ailing_ = creating_ || create_again_at_;
    for (const auto& lane : lanes_) {
        const State before = lane->state;
        if (lane->signals->fatal.exchange(false) || device_fatal)
            fault(*lane);
        try {
            nurse(*lane, now);
        } catch (const std::exception& error) {
            report(error);
            while (!lane->posted.empty())
                lane->posted.pop().finish(Outcome::failed);
            lane->state = State::broken;
            lane->deadline = now + patience;
        }
        changed |= lane->state != before || !lane->qp;
        ailing_ |= lane->state != State::ready;
    }
    std::erase_if(lanes_, [](const auto& lane) { return !lane->qp; });
    warned_ &= ailing_;
    return changed;
}

void QpSet::fault(Lane& lane) noexcept {
    if (lane.state != State::ready)
        return;
    lane.state = State::faulted;
    lane.deadline = context_.clock.now() + patience;
    ailing_ = true;
}

void QpSet::stop_senders() noexcept {
    for (const auto& lane : lanes_)
        if (!lane->posted.empty())
            drain(*lane);
}

void QpSet::drain(Lane& lane) noexcept {
    if (lane.state != State::ready && lane.state != State::faulted)
        return;
    lane.state = State::draining;
    lane.deadline = context_.clock.now() + patience;
    ailing_ = true;
    try {
        move_to(*lane.qp, IBV_QPS_ERR);
    } catch (const std::exception& error) {
        report(error);
    }
}

void QpSet::nurse(Lane& lane, Clock::Duration now) {
    const bool late = now >= lane.deadline;
    switch (lane.state) {
    case State::ready: break;
    case State::faulted:
        if (lane.posted.empty())
            resume(lane);
        else if (late)
            drain(lane);
        break;
    case State::draining:
        // Resetting or destroying a QP removes its completions, and with them the only record
        // of the SRQ buffers it took. So wait for its last one, and then poll past it.
        if (late || (lane.posted.empty() && (!srq_ || lane.signals->last_wqe))) {
            lane.state = State::drained;
            lane.receives_settle_at = receives_.progress() + receives_.depth();
        }
        break;
    case State::drained:
        if (receives_.progress() >= lane.receives_settle_at)
            restart(lane);
        break;
    case State::broken:
        if (late)
            restart(lane);
        break;
    }
}

void QpSet::resume(Lane& lane) {
    const ibv_qp_state state = lane.qp->query().qp_state;
    if (state == IBV_QPS_SQE) {
        move_to(*lane.qp, IBV_QPS_RTS);
        ++context_.counters.qp_recoveries;
    } else if (state != IBV_QPS_RTS) {
        drain(lane);
        return;
    }
    lane.state = State::ready;
}

void QpSet::restart(Lane& lane) {
    while (!lane.posted.empty())
        lane.posted.pop().finish(Outcome::failed);
    if (lane.retiring) {
        by_qpn_.erase(lane.qp->number());
        lane.qp.reset();
        ++context_.counters.qps_destroyed;
        return;
    }
    move_to(*lane.qp, IBV_QPS_RESET);
    if (!srq_)
        receives_.reclaim();
    lane.signals->last_wqe = false;
    start(lane);
    lane.state = State::ready;
    ++context_.counters.qp_recoveries;
    refill();
}

void QpSet::refill() noexcept {
    if (srq_)
        receives_.refill(*srq_);
    else if (special().state == State::ready || special().state == State::faulted)
        receives_.refill(*special().qp);
}

void QpSet::report(const std::exception& error) noexcept {
    ++context_.counters.adapter_errors;
    // A dead adapter fails for each QP, and again each second.
    log(std::exchange(warned_, true) ? LogLevel::debug : LogLevel::warning,
        "{} port {}: management QP: {}", context_.device->info().name, context_.port.number(),
        error.what());
}

std::vector<QpInfo> QpSet::describe() const {
    std::vector<QpInfo> list;
    list.reserve(lanes_.size());
    for (const auto& lane : lanes_) {
        QueuePair& qp = *lane->qp;
        const bool own_key = qp.type() == QpType::gsi && special_serves(0);
        list.push_back({.type = qp.type(),
                        .qpn = qp.number(),
                        .source_qpn = source_qpn_1_ ? gsi_qpn : qp.number(),
                        .state = qp.query().qp_state,
                        .pkey = own_key ? context_.state().pkeys.at(0) : lane->pkey,
                        .pkey_index = lane->pkey_index,
                        .draining = lane->retiring,
                        .sent = lane->sent,
                        .received = lane->received});
    }
    std::stable_sort(list.begin() + 1, list.end(),
                     [](const QpInfo& a, const QpInfo& b) { return a.pkey_index < b.pkey_index; });
    return list;
}

}  // namespace ibdk::mad
