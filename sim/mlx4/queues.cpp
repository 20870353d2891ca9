#include "sim/mlx4/queues.hpp"

#include <algorithm>

namespace ibdk::sim::mlx4 {
namespace {

using hw::CqContext;
using hw::EqContext;
using hw::Eqe;
using hw::SrqContext;

constexpr std::uint32_t index_mask = 0xff'ffff;
// The requests of a CQ doorbell.
constexpr std::uint32_t for_solicited = 1;
constexpr std::uint32_t for_any = 2;

}  // namespace

void EventQueues::create(std::uint32_t number, const EqContext& context) {
    icm_.admit(Kind::eq, number);
    if (queues_.contains(number))
        refuse(Status::bad_resource_state, "EQ {} is in use", number);
    queues_.emplace(
        number, Eq{{chip_, icm_, context.get(EqContext::mtt_base_addr),
                    context.get(EqContext::log_eq_size), icm_.layout().get(hw::InitHca::eqe_64)},
                   context.get(EqContext::intr),
                   context.get(EqContext::state) == EqContext::armed});
}

EventQueues::Eq& EventQueues::get(std::uint32_t number) {
    const auto found = queues_.find(number);
    if (found == queues_.end())
        refuse(Status::bad_resource_state, "EQ {} is not the adapter's", number);
    return found->second;
}

void EventQueues::destroy(std::uint32_t number) {
    get(number);
    queues_.erase(number);
}

void EventQueues::map(std::uint32_t number, std::uint64_t types, bool mapped) {
    Eq& chosen = get(number);
    for (auto& [other, eq] : queues_)
        eq.types &= ~types;
    chosen.types |= mapped ? types : 0;
}

void EventQueues::ring(std::uint32_t number, hw::EqDoorbell doorbell) noexcept {
    const auto found = queues_.find(number);
    // Linux's interrupt handler may still run while its EQs are being taken back.
    if (found == queues_.end())
        return;
    Eq& eq = found->second;
    const std::uint32_t index = doorbell.get(hw::EqDoorbell::consumer_index);
    const std::uint32_t left = (eq.producer - index) & index_mask;
    if (left > eq.producer - eq.consumer)
        return chip_.violation(rule::consumer_index_ahead, "EQ {} was told {} after {} events",
                               number, index, eq.producer);
    eq.consumer = eq.producer - left;
    eq.armed |= doorbell.get(hw::EqDoorbell::arm);
    signal(eq);
}

void EventQueues::post(std::uint32_t number, Eqe eqe) noexcept {
    const auto found = queues_.find(number);
    if (found == queues_.end())
        return;
    Eq& eq = found->second;
    if (eq.producer - eq.consumer == eq.ring.size())
        return chip_.violation(rule::eq_overrun, "EQ {} is full", number);
    eq.producer += eq.ring.publish(eq.producer, eqe.bytes());
    signal(eq);
}

void EventQueues::raise(const Eqe& eqe) noexcept {
    for (const auto& [number, eq] : queues_)
        if ((eq.types >> raw(eqe.get(Eqe::type)) & 1) != 0)
            return post(number, eqe);
}

void EventQueues::signal(Eq& eq) noexcept {
    if (eq.producer != eq.consumer && std::exchange(eq.armed, false))
        chip_.interrupt(eq.vector);
}

Cq::Cq(Chip& chip, Icm& icm, EventQueues& events, std::uint32_t number, const CqContext& context)
    : chip_(chip),
      icm_(icm),
      events_(events),
      number_(number),
      context_(context),
      ring_(chip, icm, context.get(CqContext::mtt_base_addr), context.get(CqContext::log_cq_size),
            icm.layout().get(hw::InitHca::cqe_64)) {
    require(raw(context.get(CqContext::db_rec_addr)) % 8 == 0, "the doorbell record is misaligned");
}

std::uint32_t Cq::unconsumed() const noexcept {
    return (producer_ - consumer_) & index_mask;
}

void Cq::read_consumer_index() noexcept {
    const auto record = chip_.dma().acquire32(context_.get(CqContext::db_rec_addr));
    const std::uint32_t index = record ? be32toh(*record) & index_mask : consumer_;
    if (((index - consumer_) & index_mask) <= unconsumed())
        consumer_ = index;
    else
        chip_.violation(rule::consumer_index_ahead, "CQ {:#x} was told {} after {} completions",
                        number_, index, producer_);
}

bool Cq::push(hw::Cqe cqe, bool solicited) noexcept {
    if (failed_)
        return false;
    const auto is_full = [&] {
        return unconsumed() >= ring_.size() && !context_.get(CqContext::oi);
    };
    if (is_full())
        read_consumer_index();
    if (const bool overrun = is_full(); overrun || !ring_.publish(producer_, cqe.bytes())) {
        failed_ = true;
        events_.raise(Eqe()
                          .set(Eqe::type, EventType::cq_error)
                          .set(Eqe::number, number_)
                          .set(Eqe::cq_syndrome, overrun ? 1 : 2));
        return false;
    }
    ++producer_;
    if (solicited)
        solicited_end_ = producer_;
    notify();
    return true;
}

void Cq::arm(std::uint32_t command, std::uint32_t consumer_index) noexcept {
    // A repeated sequence number means that software has not yet seen the latest event.
    const std::uint32_t sequence = command >> 28 & 3;
    if (sequence == fired_sequence_)
        return;
    armed_sequence_ = sequence;
    armed_index_ = consumer_index;
    request_ = std::max(request_, command >> 24 & 3);
    notify();
}

void Cq::notify() noexcept {
    const std::uint32_t unseen = (producer_ - armed_index_) & index_mask;
    if (request_ >= for_any ? unseen == 0
                            : request_ != for_solicited || producer_ - solicited_end_ >= unseen)
        return;
    request_ = 0;
    fired_sequence_ = armed_sequence_;
    events_.post(context_.get(CqContext::comp_eqn),
                 Eqe().set(Eqe::type, EventType::completion).set(Eqe::number, number_));
}

void Cq::resize(const CqContext& context) {
    // Software moves what comes before the marker to the new ring, one place further on.
    EntryRing ring(chip_, icm_, context.get(CqContext::mtt_base_addr),
                   context.get(CqContext::log_cq_size), icm_.layout().get(hw::InitHca::cqe_64),
                   producer_ + 1);
    read_consumer_index();
    if (unconsumed() >= std::min(ring.size(), ring_.size()))
        refuse(Status::too_many_outstanding_cqes, "{} completions are unpolled", unconsumed());
    if (!push(hw::Cqe().set(hw::Cqe::opcode, hw::CqeOpcode::resize), false))
        refuse(Status::bad_resource_state, "the CQ has failed");
    ring_ = std::move(ring);
}

Srq::Srq(Chip& chip, Icm& icm, EventQueues& events, std::uint32_t number, const SrqContext& context,
         std::shared_ptr<Cq> cq)
    : chip_(chip),
      events_(events),
      number_(number),
      context_(context),
      cq_(std::move(cq)),
      size_(1U << context.get(SrqContext::log_srq_size)),
      stride_(connectx::segment_size << context.get(SrqContext::log_rq_stride)),
      ring_(icm, context.get(SrqContext::mtt_base_addr), size_ * stride_),
      counter_(chip, context.get(SrqContext::db_rec_addr), size_, "SRQ", number) {
    require(stride_ > connectx::segment_size && stride_ <= limits::receive_wqe_size,
            "the size of the SRQ's WQEs is out of range");
}

void Srq::arm(std::uint64_t limit) {
    require(limit <= size_, "the limit exceeds the SRQ");
    context_.set(SrqContext::limit_watermark, limit);
}

Wqe Srq::wqe(std::uint16_t index) const noexcept {
    return {chip_.dma().readable(ring_.at(index * stride_)), 1,
            static_cast<unsigned>(stride_ / connectx::segment_size)};
}

std::optional<std::uint16_t> Srq::take() noexcept {
    if (failed_ || !counter_.any_left())
        return std::nullopt;
    if (head_ >= size_)
        chip_.violation(rule::srq_bad_link, "SRQ {:#x} links to WQE {}", number_, head_);
    const Wqe taken = head_ < size_ ? wqe(head_) : Wqe{};
    if (taken.bytes == nullptr) {
        failed_ = true;
        events_.raise(EventType::srq_catas_error, number_);
        return std::nullopt;
    }
    counter_.take();
    if (const unsigned limit = context_.get(SrqContext::limit_watermark);
        limit != 0 && counter_.count_left() < limit) {
        context_.set(SrqContext::limit_watermark, 0);
        events_.raise(EventType::srq_limit, number_);
    }
    using connectx::ReceiveHeader;
    return std::exchange(head_, taken.at<ReceiveHeader>(0).get(ReceiveHeader::next_wqe_index));
}

}  // namespace ibdk::sim::mlx4
