#include "drivers/mlx5/srq.hpp"

#include "lib/base/fail.hpp"

#include <bit>

namespace ibdk::mlx5 {

using hw::RmpContext;
using hw::RmpMessage;
using hw::SrqContext;
using hw::SrqMessage;

/// ISSI 0 has one kind of SRQ. ISSI 1 has XRC SRQs, and RMPs for the plain ones.
struct Srq::Commands {
    hw::Command create;
    hw::Command destroy;
    hw::Command query;
    hw::Command arm;

    bool is_rmp() const noexcept { return create == hw::Command::create_rmp; }

    static const Commands& choose(unsigned issi, bool is_xrc) noexcept {
        using enum hw::Command;
        static constexpr Commands srq{create_srq, destroy_srq, query_srq, arm_rq};
        static constexpr Commands xrc{create_xrc_srq, destroy_xrc_srq, query_xrc_srq, arm_xrc_srq};
        static constexpr Commands rmp{create_rmp, destroy_rmp, query_rmp, modify_rmp};
        if (issi == 0)
            return srq;
        return is_xrc ? xrc : rmp;
    }
};

Srq::Srq(const SrqConfig& config, std::shared_ptr<Pd> pd, bool is_xrc, std::uint32_t xrcdn,
         std::shared_ptr<Cq> cq)
    : pd_(std::move(pd)),
      xrcd_(config.xrcd),
      cq_(std::move(cq)),
      is_xrc_(is_xrc),
      commands_(Commands::choose(hca().issi(), is_xrc)),
      geometry_(srq_geometry(config)),
      wqes_(hca().bus(), geometry_.bytes()),
      record_(hca().records()),
      ring_(geometry_, wqes_.data(), record_.data()),
      srq_(std::in_place, hca().commands(), describe(xrcdn).append_pages(wqes_),
           commands_.destroy) {
    if (is_xrc_)
        cq_->xrc_srqs().insert(number(), ring_);
}

Srq::~Srq() {
    const std::uint32_t srqn = srq_->number();
    srq_.reset();
    if (is_xrc_) {
        cq_->clean_xrc_srq(srqn);
        cq_->xrc_srqs().erase(srqn);
    }
}

Command Srq::describe(std::uint32_t xrcdn) const {
    const unsigned log_size = std::countr_zero(geometry_.entries);
    if (commands_.is_rmp()) {
        RmpMessage in;
        in[RmpMessage::context]
            .set(RmpContext::state, RmpContext::ready)
            .set(RmpContext::pd, pd_->number())
            .set(RmpContext::dbr_addr, record_.iova())
            .set(RmpContext::log_wq_stride, std::countr_zero(geometry_.stride))
            .set(RmpContext::log_wq_sz, log_size);
        return {commands_.create, in};
    }

    SrqMessage in;
    in[SrqMessage::context]
        .set(SrqContext::log_srq_size, log_size)
        .set(SrqContext::log_rq_stride, std::countr_zero(geometry_.stride / hw::segment_size))
        .set(SrqContext::xrcd, xrcdn)
        .set(SrqContext::cqn, cq_->number())
        .set(SrqContext::pd, pd_->number())
        .set(SrqContext::dbr_addr, record_.iova());
    if (hca().issi() != 0 && hca().caps().general.get(hw::HcaCap::cqe_version) == 1)
        in[SrqMessage::context].set(SrqContext::user_index, hw::no_user_index);
    return {commands_.create, in};
}

std::size_t Srq::post_receive(std::span<const Receive> burst) noexcept {
    return ring_.post(burst, refusal_);
}

std::size_t Srq::post_receive(std::span<const ScatterReceive> burst) noexcept {
    return ring_.post(burst, refusal_);
}

ibv_srq_attr Srq::query() {
    const Command query = Command::on(commands_.query, number());
    CommandQueue& queue = hca().commands();
    return {
        .max_wr = geometry_.entries - 1,
        .max_sge = geometry_.max_sge,
        .srq_limit = commands_.is_rmp()
                         ? queue.run<RmpMessage>(query)[RmpMessage::context].get(RmpContext::lwm)
                         : queue.run<SrqMessage>(query)[SrqMessage::context].get(SrqContext::lwm),
    };
}

void Srq::arm(std::uint32_t limit) {
    if (limit >= geometry_.entries)
        reject("arm SRQ: limit {} is above its size of {}", limit, geometry_.entries - 1);
    const auto lwm = static_cast<std::uint16_t>(limit);
    if (commands_.is_rmp()) {
        RmpMessage in;
        in.set(RmpMessage::rmp_state, RmpContext::ready)
            .set(RmpMessage::rmpn, number())
            .set(RmpMessage::modify_lwm, true);
        in[RmpMessage::context].set(RmpContext::state, RmpContext::ready).set(RmpContext::lwm, lwm);
        hca().commands().run(Command(commands_.arm, in));
    } else {
        const auto in =
            hw::CommandIn().set(hw::CommandIn::object, number()).set(hw::CommandIn::lwm, lwm);
        hca().commands().run(Command(commands_.arm, in, hw::arm_srq));
    }
}

}  // namespace ibdk::mlx5
