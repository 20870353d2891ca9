#include "drivers/mlx5/qp_attributes.hpp"

#include <algorithm>
#include <bit>

namespace ibdk::mlx5 {
namespace {

using hw::AddressPath;
using hw::QpContext;

/// Ask for an acknowledgement every 2^8 packets, as Linux does.
constexpr unsigned log_ack_req_freq = 8;

bool has(int mask, int attributes) noexcept {
    return (mask & attributes) != 0;
}

unsigned log_depth(std::uint8_t depth) noexcept {
    return std::countr_zero(std::bit_ceil(depth));
}

hw::PmState encode_migration(ibv_mig_state state) noexcept {
    switch (state) {
    case IBV_MIG_REARM: return hw::PmState::rearm;
    case IBV_MIG_ARMED: return hw::PmState::armed;
    default: return hw::PmState::migrated;
    }
}

ibv_mig_state decode_migration(hw::PmState state) noexcept {
    switch (state) {
    case hw::PmState::rearm: return IBV_MIG_REARM;
    case hw::PmState::armed: return IBV_MIG_ARMED;
    default: return IBV_MIG_MIGRATED;
    }
}

ibv_qp_state decode_state(hw::QpState state) noexcept {
    switch (state) {
    case hw::QpState::rst: return IBV_QPS_RESET;
    case hw::QpState::init: return IBV_QPS_INIT;
    case hw::QpState::rtr: return IBV_QPS_RTR;
    case hw::QpState::rts: return IBV_QPS_RTS;
    case hw::QpState::sqer: return IBV_QPS_SQE;
    case hw::QpState::sqd:
    case hw::QpState::sq_draining: return IBV_QPS_SQD;
    default: return IBV_QPS_ERR;
    }
}

ibv_ah_attr decode_path(const AddressPath& path) noexcept {
    ibv_ah_attr ah{
        .dlid = raw(path.get(AddressPath::rlid)),
        .sl = path.get(AddressPath::sl),
        .src_path_bits = path.get(AddressPath::mlid),
        .static_rate =
            static_cast<std::uint8_t>(StaticRates::decode(path.get(AddressPath::stat_rate))),
        .is_global = path.get(AddressPath::grh),
        .port_num = path.get(AddressPath::vhca_port_num),
    };
    if (ah.is_global != 0) {
        ah.grh = {.flow_label = path.get(AddressPath::flow_label),
                  .sgid_index = path.get(AddressPath::src_addr_index),
                  .hop_limit = path.get(AddressPath::hop_limit),
                  .traffic_class = path.get(AddressPath::tclass)};
        std::ranges::copy(path[AddressPath::rgid], ah.grh.dgid.raw);
    }
    return ah;
}

}  // namespace

hw::ServiceType service_type(QpType type) noexcept {
    switch (type) {
    case QpType::rc: return hw::ServiceType::rc;
    case QpType::uc: return hw::ServiceType::uc;
    case QpType::ud: return hw::ServiceType::ud;
    case QpType::smi: return hw::ServiceType::qp0;
    case QpType::gsi: return hw::ServiceType::qp1;
    default: return hw::ServiceType::xrc;
    }
}

hw::Command transition_command(ibv_qp_state from, ibv_qp_state to) noexcept {
    using enum hw::Command;
    switch (to) {
    case IBV_QPS_RESET: return to_rst_qp;
    case IBV_QPS_INIT: return from == IBV_QPS_RESET ? rst2init_qp : init2init_qp;
    case IBV_QPS_RTR: return init2rtr_qp;
    case IBV_QPS_RTS:
        if (from == IBV_QPS_RTR)
            return rtr2rts_qp;
        return from == IBV_QPS_SQE ? sqerr2rts_qp : rts2rts_qp;
    default: return to_err_qp;
    }
}

void TransitionEncoder::encode_path(AddressPath& path, const ibv_ah_attr& ah) const {
    path.set(AddressPath::rlid, Lid{ah.dlid})
        .set(AddressPath::mlid, ah.src_path_bits)
        .set(AddressPath::sl, ah.sl)
        .set(AddressPath::stat_rate, hca_->rates().encode(ah.static_rate));
    if (ah.is_global == 0)
        return;
    path.set(AddressPath::grh, true)
        .set(AddressPath::src_addr_index, ah.grh.sgid_index)
        .set(AddressPath::hop_limit, ah.grh.hop_limit)
        .set(AddressPath::tclass, ah.grh.traffic_class)
        .set(AddressPath::flow_label, ah.grh.flow_label);
    std::ranges::copy(ah.grh.dgid.raw, path[AddressPath::rgid].begin());
}

void TransitionEncoder::encode_rights(QpContext& context, const ibv_qp_attr& attr, int mask) {
    if (has(mask, IBV_QP_ACCESS_FLAGS))
        access_flags_ = attr.qp_access_flags;
    if (has(mask, IBV_QP_MAX_DEST_RD_ATOMIC)) {
        max_dest_rd_atomic_ = attr.max_dest_rd_atomic;
        context.set(QpContext::log_rra_max, log_depth(max_dest_rd_atomic_));
    }
    const bool responds = max_dest_rd_atomic_ != 0;
    context.set(QpContext::rwe, (access_flags_ & IBV_ACCESS_REMOTE_WRITE) != 0)
        .set(QpContext::rre, responds && (access_flags_ & IBV_ACCESS_REMOTE_READ) != 0);
    if (responds && (access_flags_ & IBV_ACCESS_REMOTE_ATOMIC) != 0)
        context.set(QpContext::rae, true)
            .set(QpContext::atomic_mode, hca_->capabilities().masked_atomics
                                             ? QpContext::atomic_mode_up_to_8
                                             : QpContext::atomic_mode_ib_spec);
}

/// Firmware takes a transition's required attributes as given, and must be told of the optional
/// ones. Which those are has been checked, but for the few that are required out of INIT.
std::uint32_t TransitionEncoder::optional_parameters(int mask, ibv_qp_state from,
                                                     ibv_qp_state to) const noexcept {
    namespace optpar = hw::optpar;
    if (from == IBV_QPS_RESET)
        return 0;
    const std::uint32_t rights =
        type_ == QpType::uc ? optpar::rwe : optpar::rwe | optpar::rre | optpar::rae;
    const auto when = [mask](int attributes, std::uint32_t bits) {
        return has(mask, attributes) ? bits : 0;
    };
    return when(IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC, rights) |
           when(IBV_QP_PKEY_INDEX, optpar::pkey_index) | when(IBV_QP_PORT, optpar::pri_port) |
           when(IBV_QP_QKEY, optpar::q_key) | when(IBV_QP_ALT_PATH, optpar::alt_addr_path) |
           when(IBV_QP_PATH_MIG_STATE, optpar::pm_state) |
           (to == IBV_QPS_RTS ? when(IBV_QP_MIN_RNR_TIMER, optpar::rnr_timeout) : 0);
}

void TransitionEncoder::encode(hw::QpMessage& message, const ibv_qp_attr& attr, int mask,
                               ibv_qp_state from, ibv_qp_state to, std::uint8_t port) {
    if (from == IBV_QPS_RESET)
        max_dest_rd_atomic_ = 0;
    message.set(hw::QpMessage::opt_param_mask, optional_parameters(mask, from, to));
    QpContext& context = message[hw::QpMessage::context];
    context.set(QpContext::log_ack_req_freq, log_ack_req_freq);

    if (type_ == QpType::smi || type_ == QpType::gsi)
        context.set(QpContext::mtu, IBV_MTU_256).set(QpContext::log_msg_max, 8);
    else if (type_ == QpType::ud)
        context.set(QpContext::mtu, IBV_MTU_4096).set(QpContext::log_msg_max, 12);
    else if (has(mask, IBV_QP_PATH_MTU))
        context.set(QpContext::mtu, attr.path_mtu)
            .set(QpContext::log_msg_max, hca_->caps().general.get(hw::HcaCap::log_max_msg));

    AddressPath& primary = context[QpContext::primary_address_path];
    primary.set(AddressPath::vhca_port_num, has(mask, IBV_QP_PORT) ? attr.port_num : port);
    if (has(mask, IBV_QP_PKEY_INDEX))
        primary.set(AddressPath::pkey_index, attr.pkey_index);
    if (has(mask, IBV_QP_AV))
        encode_path(primary, attr.ah_attr);
    if (has(mask, IBV_QP_TIMEOUT))
        primary.set(AddressPath::ack_timeout, attr.timeout);
    if (has(mask, IBV_QP_ALT_PATH))
        encode_path(context[QpContext::secondary_address_path]
                        .set(AddressPath::vhca_port_num, attr.alt_port_num)
                        .set(AddressPath::pkey_index, attr.alt_pkey_index)
                        .set(AddressPath::ack_timeout, attr.alt_timeout),
                    attr.alt_ah_attr);
    if (has(mask, IBV_QP_PATH_MIG_STATE))
        context.set(QpContext::pm_state, encode_migration(attr.path_mig_state));

    if (has(mask, IBV_QP_DEST_QPN))
        context.set(QpContext::remote_qpn, Qpn{attr.dest_qp_num});
    if (has(mask, IBV_QP_QKEY))
        context.set(QpContext::q_key, attr.qkey);
    if (has(mask, IBV_QP_SQ_PSN))
        context.set(QpContext::next_send_psn, attr.sq_psn);
    if (has(mask, IBV_QP_RQ_PSN))
        context.set(QpContext::next_rcv_psn, attr.rq_psn);
    if (has(mask, IBV_QP_RETRY_CNT))
        context.set(QpContext::retry_count, attr.retry_cnt);
    if (has(mask, IBV_QP_RNR_RETRY))
        context.set(QpContext::rnr_retry, attr.rnr_retry);
    if (has(mask, IBV_QP_MIN_RNR_TIMER))
        context.set(QpContext::min_rnr_nak, attr.min_rnr_timer);
    if (has(mask, IBV_QP_MAX_QP_RD_ATOMIC))
        context.set(QpContext::log_sra_max, log_depth(attr.max_rd_atomic));
    if (has(mask, IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC))
        encode_rights(context, attr, mask);
}

ibv_qp_attr decode_context(const QpContext& context) noexcept {
    const AddressPath& primary = context[QpContext::primary_address_path];
    const AddressPath& alternate = context[QpContext::secondary_address_path];
    return {
        .qp_state = decode_state(context.get(QpContext::state)),
        .path_mtu = static_cast<ibv_mtu>(context.get(QpContext::mtu)),
        .path_mig_state = decode_migration(context.get(QpContext::pm_state)),
        .qkey = context.get(QpContext::q_key),
        .rq_psn = context.get(QpContext::next_rcv_psn),
        .sq_psn = context.get(QpContext::next_send_psn),
        .dest_qp_num = raw(context.get(QpContext::remote_qpn)),
        .qp_access_flags = (context.get(QpContext::rre) ? unsigned{IBV_ACCESS_REMOTE_READ} : 0) |
                           (context.get(QpContext::rwe) ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0) |
                           (context.get(QpContext::rae) ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0),
        .ah_attr = decode_path(primary),
        .alt_ah_attr = decode_path(alternate),
        .pkey_index = primary.get(AddressPath::pkey_index),
        .alt_pkey_index = alternate.get(AddressPath::pkey_index),
        .max_rd_atomic = static_cast<std::uint8_t>(1U << context.get(QpContext::log_sra_max)),
        .max_dest_rd_atomic = static_cast<std::uint8_t>(1U << context.get(QpContext::log_rra_max)),
        .min_rnr_timer = context.get(QpContext::min_rnr_nak),
        .port_num = primary.get(AddressPath::vhca_port_num),
        .timeout = primary.get(AddressPath::ack_timeout),
        .retry_cnt = context.get(QpContext::retry_count),
        .rnr_retry = context.get(QpContext::rnr_retry),
        .alt_port_num = alternate.get(AddressPath::vhca_port_num),
        .alt_timeout = alternate.get(AddressPath::ack_timeout),
    };
}

}  // namespace ibdk::mlx5
