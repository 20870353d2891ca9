#include "drivers/hfi1/send_queue.hpp"

#include <ibdk/memory.hpp>

#include <cstring>

namespace ibdk::hfi1 {
namespace {

using transport::Verb;

Verb verb_of(Opcode opcode) noexcept {
    static_assert(raw(Opcode::rdma_write) == raw(Verb::write) &&
                  raw(Opcode::fetch_add) == raw(Verb::fetch_add));
    return opcode <= Opcode::fetch_add ? static_cast<Verb>(opcode) : Verb::local;
}

}  // namespace

SendQueue::SendQueue(const ibv_qp_cap& cap)
    : room(cap.max_send_wr),
      depth_(cap.max_send_wr),
      max_sge_(cap.max_send_sge),
      max_inline_(cap.max_inline_data),
      entries_(cap.max_send_wr),
      lists_(entries_.size() * max_sge_),
      inline_(entries_.size() * max_inline_) {
    for (std::size_t index = 0; index < entries_.size(); ++index)
        entries_[index].work.tag = index;
}

/// Takes a slot, and fills in what all requests have.
inline SendQueue::Entry& SendQueue::append(const SendRequest& request) noexcept {
    Entry& entry = entries_[tail_];
    advance(tail_);
    ++unfetched_;
    --room;
    entry.wr_id = request.wr_id;
    entry.opcode = request.opcode;
    entry.signalled = (request.flags & IBV_SEND_SIGNALED) != 0;
    entry.is_inline = (request.flags & IBV_SEND_INLINE) != 0;

    transport::SendWork& work = entry.work;
    work.solicited = (request.flags & IBV_SEND_SOLICITED) != 0;
    work.fence = (request.flags & IBV_SEND_FENCE) != 0;
    work.fault = IBV_WC_SUCCESS;
    work.imm_data = request.imm_data;
    work.rkey = request.rkey;
    work.remote_addr = request.remote_addr;
    return entry;
}

bool SendQueue::is_plain(const SendRequest& request) noexcept {
    constexpr unsigned plain_flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_FENCE;
    return request.opcode <= Opcode::rdma_write_with_imm &&
           request.opcode != Opcode::send_with_invalidate && (request.flags & ~plain_flags) == 0 &&
           request.sg_list.size() == 1 && request.sg_list[0].length < transport::max_message_size;
}

void SendQueue::push_plain(const SendRequest& request) noexcept {
    const ibv_sge buffer = request.sg_list[0];
    lists_[tail_ * max_sge_] = buffer;
    Entry& entry = append(request);
    entry.sge_count = 1;
    entry.work.verb = static_cast<Verb>(request.opcode);
    entry.work.length = buffer.length;
}

SendQueue::Entry& SendQueue::push(const SendRequest& request) noexcept {
    Entry& entry = append(request);
    transport::SendWork& work = entry.work;
    work.verb = verb_of(request.opcode);
    work.length = work.verb != Verb::local ? copy_data(request, entry) : 0;
    if (is_atomic(work.verb))
        work.atomic = *request.atomic;
    if (request.opcode == Opcode::register_region) {
        const FastRegion& region = *request.registration->region;
        work.rkey = region.rkey();
        work.remote_addr = reinterpret_cast<std::uintptr_t>(region.memory().data());
        work.length = region.memory().size();
        entry.access = request.registration->access;
    }
    return entry;
}

/// Returns the message's length.
std::uint64_t SendQueue::copy_data(const SendRequest& request, Entry& entry) noexcept {
    std::uint64_t length = 0;
    entry.sge_count = 0;
    for (const ibv_sge& piece : request.sg_list) {
        if (piece.length == 0)
            continue;
        if (entry.is_inline)
            std::memcpy(&inline_[entry.work.tag * max_inline_ + length],
                        reinterpret_cast<const void*>(piece.addr), piece.length);
        else
            lists_[entry.work.tag * max_sge_ + entry.sge_count++] = piece;
        length += piece.length;
    }
    return length;
}

const SendQueue::Entry* SendQueue::fetch() noexcept {
    if (unfetched_ == 0)
        return nullptr;
    const Entry* entry = &entries_[next_];
    advance(next_);
    --unfetched_;
    return entry;
}

void SendQueue::reset() noexcept {
    tail_ = next_ = unfetched_ = 0;
    room = entries_.size();
}

}  // namespace ibdk::hfi1
