// A QP as the transport sees it.
#include "drivers/hfi1/qp.hpp"

#include <cstring>
#include <utility>

namespace ibdk::hfi1 {

using transport::RemoteAddress;
using transport::SendWork;

bool Qp::fetch_send(SendWork& work) noexcept {
    const SendQueue::Entry* entry = sends_.fetch();
    if (entry != nullptr)
        work = entry->work;
    return entry != nullptr;
}

ibv_wc_status Qp::gather(const SendWork& work, std::uint64_t offset,
                         std::span<std::byte> out) noexcept {
    if (!sends_.at(work.tag).is_inline)
        return engine_.keys().gather(pd_.get(), sends_.list_of(work.tag), offset, out);
    std::memcpy(out.data(), sends_.inline_data(work.tag) + offset, out.size());
    return IBV_WC_SUCCESS;
}

ibv_wc_status Qp::scatter(const SendWork& work, std::uint64_t offset,
                          std::span<const std::byte> data) noexcept {
    std::uint64_t original = 0;
    if (is_atomic(work.verb)) {
        original = wire::load_be64(data.data());
        data = std::as_bytes(std::span(&original, 1));
    }
    return engine_.keys().scatter(pd_.get(), sends_.list_of(work.tag), offset, data);
}

ibv_wc_status Qp::execute_local(const SendWork& work) noexcept {
    const SendQueue::Entry& entry = sends_.at(work.tag);
    const std::span memory(reinterpret_cast<std::byte*>(work.remote_addr), work.length);
    const bool done = entry.opcode == Opcode::register_region
                          ? engine_.keys().bind(pd_.get(), work.rkey, memory, entry.access)
                          : engine_.keys().invalidate(pd_.get(), work.rkey);
    return done ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

/// A QP whose completion is lost cannot go on.
inline Cq::Entry* Qp::append_to(Cq& cq) noexcept {
    Cq::Entry* entry = cq.append();
    if (entry == nullptr && protocol.state() != IBV_QPS_ERR) [[unlikely]] {
        protocol.fail();
        raise(IBV_EVENT_QP_FATAL);
    }
    return entry;
}

void Qp::complete_send(const SendWork& work, ibv_wc_status status) noexcept {
    ++unreported_sends_;
    if (status != IBV_WC_SUCCESS || sends_.at(work.tag).signalled || signal_all_)
        report_send(work, status);
}

[[gnu::noinline]] void Qp::report_send(const SendWork& work, ibv_wc_status status) noexcept {
    const SendQueue::Entry& request = sends_.at(work.tag);
    if (Cq::Entry* entry = append_to(*send_cq_))
        *entry = {{.wr_id = request.wr_id,
                   .status = status,
                   .opcode = driver::completion_opcode(request.opcode),
                   .byte_len = static_cast<std::uint32_t>(work.length),
                   .qpn = qpn},
                  &sends_.room,
                  std::exchange(unreported_sends_, 0)};
}

transport::ReceiveSupply Qp::open_receive(std::uint32_t /*srqn*/) noexcept {
    is_open_ = receives_.take(open_);
    if (is_open_ && srq_)
        srq_->check_limit();
    return is_open_ ? transport::ReceiveSupply::opened : transport::ReceiveSupply::empty;
}

ibv_wc_status Qp::scatter_receive(std::uint64_t offset, std::span<const std::byte> data) noexcept {
    return engine_.keys().scatter(srq_ ? &srq_->pd() : pd_.get(), {open_.list.data(), open_.count},
                                  offset, data);
}

void Qp::complete_receive(const transport::ReceiveResult& result) noexcept {
    is_open_ = false;
    Cq::Entry* const entry = append_to(*receive_cq_);
    if (entry == nullptr) [[unlikely]] {
        ++receives_.room;
        return;
    }
    // Field by field, as GCC would build a whole entry on the stack and copy it.
    WorkCompletion& completion = entry->completion;
    completion.wr_id = open_.wr_id;
    completion.status = result.status;
    completion.opcode = result.opcode;
    completion.byte_len = result.byte_len;
    completion.imm_data = result.imm_data;
    completion.qpn = qpn;
    completion.src_qpn = result.src_qpn;
    completion.slid = result.slid;
    completion.pkey = result.pkey;
    completion.sl = result.sl;
    completion.dlid_path_bits = result.dlid_path_bits;
    completion.flags = result.flags;
    completion.vendor_err = 0;
    entry->room = &receives_.room;
    entry->slots = 1;
}

bool Qp::permits(const RemoteAddress& at, std::uint32_t length, ibv_access_flags access) noexcept {
    return engine_.keys().find(pd_.get(), at.rkey, at.address, length, access) != nullptr;
}

bool Qp::read_remote(const RemoteAddress& at, std::span<std::byte> out) noexcept {
    const std::byte* memory =
        engine_.keys().find(pd_.get(), at.rkey, at.address, out.size(), IBV_ACCESS_REMOTE_READ);
    if (memory != nullptr)
        std::memcpy(out.data(), memory, out.size());
    return memory != nullptr;
}

bool Qp::write_remote(const RemoteAddress& at, std::span<const std::byte> data) noexcept {
    std::byte* memory =
        engine_.keys().find(pd_.get(), at.rkey, at.address, data.size(), IBV_ACCESS_REMOTE_WRITE);
    if (memory != nullptr)
        std::memcpy(memory, data.data(), data.size());
    return memory != nullptr;
}

/// It is atomic towards the host's processors too.
bool Qp::update_remote(const RemoteAddress& at, const transport::AtomicUpdate& update,
                       std::uint64_t& original) noexcept {
    std::byte* memory =
        engine_.keys().find(pd_.get(), at.rkey, at.address, 8, IBV_ACCESS_REMOTE_ATOMIC);
    if (memory == nullptr)
        return false;
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(memory));
    original = word.load();
    while (!word.compare_exchange_weak(original, update.apply(original))) {
    }
    return true;
}

bool Qp::invalidate_remote(std::uint32_t rkey, std::uint32_t /*srqn*/) noexcept {
    return engine_.keys().invalidate(pd_.get(), rkey);
}

}  // namespace ibdk::hfi1
