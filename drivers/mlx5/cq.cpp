#include "drivers/mlx5/cq.hpp"

#include <bit>

namespace ibdk::mlx5 {
namespace {

using hw::Cqe64;
using hw::CqeOpcode;

/// Marks every entry invalid, and describes the ring.
Command prepare(Hca& hca, const driver::DmaBuffer& ring, std::uint32_t size, Iova record) {
    for (std::size_t index = 0; index < size; ++index)
        Cqe64::at(ring.data() + index * sizeof(Cqe64)).set(Cqe64::opcode, CqeOpcode::invalid);

    hw::CreateCqIn in;
    in[hw::CreateCqIn::context]
        .set(hw::CqContext::log_cq_size, std::countr_zero(size))
        .set(hw::CqContext::uar_page, hca.uars().common().index())
        .set(hw::CqContext::c_eqn, hca.completion_eqn())
        .set(hw::CqContext::dbr_addr, record);
    return Command(hw::Command::create_cq, in).append_pages(ring);
}

ibv_wc_status status_of(hw::Syndrome syndrome) noexcept {
    using enum hw::Syndrome;
    switch (syndrome) {
    case local_length: return IBV_WC_LOC_LEN_ERR;
    case local_qp_operation: return IBV_WC_LOC_QP_OP_ERR;
    case local_protection: return IBV_WC_LOC_PROT_ERR;
    case flushed: return IBV_WC_WR_FLUSH_ERR;
    case memory_window_bind: return IBV_WC_MW_BIND_ERR;
    case bad_response: return IBV_WC_BAD_RESP_ERR;
    case local_access: return IBV_WC_LOC_ACCESS_ERR;
    case remote_invalid_request: return IBV_WC_REM_INV_REQ_ERR;
    case remote_access: return IBV_WC_REM_ACCESS_ERR;
    case remote_operation: return IBV_WC_REM_OP_ERR;
    case retry_exceeded: return IBV_WC_RETRY_EXC_ERR;
    case rnr_retry_exceeded: return IBV_WC_RNR_RETRY_EXC_ERR;
    case remote_aborted: return IBV_WC_REM_ABORT_ERR;
    }
    return IBV_WC_GENERAL_ERR;
}

bool is_requester(CqeOpcode opcode) noexcept {
    return opcode == CqeOpcode::req || opcode == CqeOpcode::req_err;
}

bool has_inline_data(const Cqe64& cqe) noexcept {
    return cqe.get(Cqe64::format) == hw::CqeFormat::inline_32;
}

std::span<const std::byte> inline_data(const Cqe64& cqe, std::size_t length) noexcept {
    const auto room = cqe[Cqe64::inline_data];
    return room.first(std::min(length, room.size()));
}

[[gnu::cold]] void decode_error(const Cqe64& cqe, WorkCompletion& completion) noexcept {
    completion.status = status_of(cqe.get(Cqe64::syndrome));
    completion.vendor_err = cqe.get(Cqe64::vendor_syndrome);
}

bool decode_send(const Cqe64& cqe, SendRing& ring, WorkCompletion& completion) noexcept {
    const std::uint16_t counter = cqe.get(Cqe64::wqe_counter);
    const SendRing::Slot& slot = ring.complete(counter);
    completion.wr_id = slot.wr_id;
    completion.opcode = static_cast<ibv_wc_opcode>(slot.opcode);
    if (cqe.get(Cqe64::opcode) == CqeOpcode::req_err) [[unlikely]] {
        decode_error(cqe, completion);
    } else if (slot.opcode >= IBV_WC_RDMA_READ && slot.opcode <= IBV_WC_FETCH_ADD) {
        completion.byte_len =
            slot.opcode == IBV_WC_RDMA_READ ? cqe.get(Cqe64::byte_cnt) : sizeof(std::uint64_t);
        if (has_inline_data(cqe) && !ring.scatter(counter, inline_data(cqe, completion.byte_len)))
            completion.status = IBV_WC_LOC_LEN_ERR;
    }
    return !slot.is_marker;
}

void decode_arrival(const Cqe64& cqe, const QpRings& qp, WorkCompletion& completion) noexcept {
    const CqeOpcode opcode = cqe.get(Cqe64::opcode);
    completion.byte_len = cqe.get(Cqe64::byte_cnt);
    if (opcode != CqeOpcode::resp_send) {
        completion.imm_data = cqe.get(Cqe64::imm_inval);
        completion.flags = opcode == CqeOpcode::resp_send_inv ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM;
        if (opcode == CqeOpcode::resp_write_imm)
            completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
    }
    if (qp.is_datagram) {
        completion.src_qpn = cqe.get(Cqe64::rqpn);
        completion.slid = cqe.get(Cqe64::slid);
        completion.sl = cqe.get(Cqe64::sl);
        completion.dlid_path_bits = cqe.get(Cqe64::ml_path);
        completion.flags |= cqe.get(Cqe64::grh) != 0 ? IBV_WC_GRH : 0;
        if (qp.is_gsi)
            completion.pkey = cqe.get(Cqe64::pkey);
    }
}

void decode_receive(const Cqe64& cqe, const QpRings& qp, WorkCompletion& completion) noexcept {
    const std::uint16_t counter = cqe.get(Cqe64::wqe_counter);
    completion.opcode = IBV_WC_RECV;
    if (cqe.get(Cqe64::opcode) == CqeOpcode::resp_err) [[unlikely]] {
        decode_error(cqe, completion);
    } else {
        decode_arrival(cqe, qp, completion);
        if (has_inline_data(cqe)) [[unlikely]] {
            const auto data = inline_data(cqe, completion.byte_len);
            if (!(qp.srq != nullptr ? qp.srq->scatter(counter, data) : qp.receive->scatter(data)))
                completion.status = IBV_WC_LOC_LEN_ERR;
        }
    }
    completion.wr_id = qp.srq != nullptr ? qp.srq->complete(counter) : qp.receive->complete();
}

}  // namespace

// One entry more than asked leaves room for a send ring's drain marker.
Cq::Cq(std::shared_ptr<Hca> hca, std::uint32_t min_entries)
    : hca_(std::move(hca)),
      size_(std::bit_ceil(min_entries + 1)),
      ring_(hca_->bus(), size_ * sizeof(Cqe64)),
      record_(hca_->records()),
      cq_(hca_->commands(), prepare(*hca_, ring_, size_, record_.iova()), hw::Command::destroy_cq) {
}

inline Cqe64& Cq::entry(std::uint32_t index) const noexcept {
    return Cqe64::at(ring_.data() + (index & (size_ - 1)) * sizeof(Cqe64));
}

/// Hardware flips the owner bit on each lap, so entries need no clearing.
inline bool Cq::is_ready(std::uint32_t index) const noexcept {
    const std::uint8_t op_own = driver::read_ownership(&entry(index).bytes().back());
    const bool odd_lap = (index & size_) != 0;
    return ((op_own & 1) != 0) == odd_lap && op_own >> 4 != raw(CqeOpcode::invalid);
}

/// Returns whether the entry is a completion for the application.
inline bool Cq::decode(const Cqe64& cqe, WorkCompletion& completion) noexcept {
    const std::uint32_t qpn = cqe.get(Cqe64::qpn);
    const QpRings* qp = qps_.find(qpn);
    QpRings xrc;
    if (qp == nullptr) [[unlikely]] {
        xrc = {.srq = xrc_srqs_.find(cqe.get(Cqe64::srqn_uidx)), .number = Qpn{qpn}};
        qp = &xrc;
    }
    completion = {.status = IBV_WC_SUCCESS, .qpn = qp->number};
    if (is_requester(cqe.get(Cqe64::opcode)))
        return qp->send != nullptr && decode_send(cqe, *qp->send, completion);
    if (qp->srq == nullptr && qp->receive == nullptr) [[unlikely]]
        return false;
    decode_receive(cqe, *qp, completion);
    return true;
}

std::size_t Cq::poll_burst(std::span<WorkCompletion> out) noexcept {
    std::uint32_t index = consumer_index_;
    std::size_t count = 0;
    for (; count < out.size() && is_ready(index); ++index)
        count += decode(entry(index), out[count]) ? 1 : 0;
    if (index != consumer_index_) {
        consumer_index_ = index;
        // The reads of the entries, before the record that lets hardware overwrite them.
        driver::publish_be32(record_.data(), index & hw::CqDoorbellRecord::consumer_index.max);
    }
    return count;
}

/// Moves the surviving entries up against the newest, so that the gaps end up at the old end and
/// can be consumed. Hardware may append meanwhile, but nothing that is doomed.
template <class Doomed>
void Cq::remove_if(Doomed doomed) noexcept {
    std::uint32_t end = consumer_index_;
    while (end - consumer_index_ < size_ && is_ready(end))
        ++end;
    std::uint32_t removed = 0;
    for (std::uint32_t index = end; index-- != consumer_index_;) {
        if (doomed(entry(index))) {
            ++removed;
        } else if (removed != 0) {
            Cqe64& place = entry(index + removed);
            const bool owner = place.get(Cqe64::owner);
            (place = entry(index)).set(Cqe64::owner, owner);
        }
    }
    consumer_index_ += removed;
    // The moves, before the record that lets hardware reuse the freed entries.
    driver::publish_be32(record_.data(),
                         consumer_index_ & hw::CqDoorbellRecord::consumer_index.max);
}

void Cq::clean_qp(std::uint32_t qpn, SrqRing* srq) noexcept {
    remove_if([&](const Cqe64& cqe) {
        if (cqe.get(Cqe64::qpn) != qpn)
            return false;
        if (srq != nullptr && !is_requester(cqe.get(Cqe64::opcode)))
            srq->complete(cqe.get(Cqe64::wqe_counter));
        return true;
    });
}

void Cq::clean_xrc_srq(std::uint32_t srqn) noexcept {
    remove_if([&](const Cqe64& cqe) {
        return qps_.find(cqe.get(Cqe64::qpn)) == nullptr && cqe.get(Cqe64::srqn_uidx) == srqn;
    });
}

std::shared_ptr<DoorbellRegister> Cq::medium_register() {
    std::shared_ptr<DoorbellRegister> shared = medium_register_.lock();
    if (!shared)
        medium_register_ = shared = hca_->uars().private_register();
    return shared;
}

}  // namespace ibdk::mlx5
