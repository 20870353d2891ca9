#include "lib/umad/server/channel_end.hpp"

#include "lib/base/fail.hpp"

#include <infiniband/umad_types.h>

#include <algorithm>

namespace ibdk::umad {
namespace {

/// 64 MiB, close to the 200,000 MADs that the kernel keeps for a client.
constexpr std::size_t max_backlog_slots = (64 << 20) / sizeof(Slot);

}  // namespace

ChannelEnd::ChannelEnd(std::vector<FileDescriptor>& for_client) {
    channel_ = map_channel(for_client.emplace_back(make_channel_memory()).get());
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) < 0)
        fail_errno("cannot make a socket pair");
    bell_ = FileDescriptor(ends[0]);
    for_client.emplace_back(ends[1]);
    channel_->parked = 1;
    channel_->client_cpu = -1;
}

void ChannelEnd::drain_bell() noexcept {
    std::array<char, 256> bytes;
    ::recv(bell_.get(), bytes.data(), bytes.size(), 0);
}

bool ChannelEnd::look() noexcept {
    if (fault_ != nullptr)
        return false;
    // Acquire: the slots are read after the index that publishes them.
    const std::uint32_t produced = channel_->to_server.produced.load(std::memory_order_acquire);
    if (produced - read_ > ring_slots) {
        fault_ = "its send index is outside the ring";
        return false;
    }
    available_ = produced;
    return has_burst() || available_ != read_;
}

bool ChannelEnd::has_input() const noexcept {
    return fault_ == nullptr && (has_burst() || channel_->to_server.produced.load() != read_);
}

std::span<const ChannelEnd::Message> ChannelEnd::front() {
    if (has_burst())
        return std::span(burst_).subspan(first_, count_ - first_);
    first_ = count_ = 0;
    if (missing_ == 0 && long_mad_.capacity() != 0)
        long_mad_ = std::vector<std::byte>();
    while (read_ != available_ && count_ < burst_size && fault_ == nullptr) {
        const Slot& slot = channel_->to_server.at(read_++);
        if (missing_ == 0 || slot.header.length != 0)
            begin_message(slot);
        if (missing_ != 0) {
            continue_long_message(slot);
            if (missing_ == 0)
                break;
        }
    }
    return std::span(burst_).first(count_);
}

void ChannelEnd::begin_message(const Slot& slot) {
    // The client may have given up a long one.
    missing_ = 0;
    long_mad_.clear();
    Message& message = burst_[count_];
    message.header = slot.header;
    // Keeps the compiler from reading the shared header again in place of the copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const std::size_t length = message.header.length - sizeof(ib_user_mad);
    if (length < sizeof(umad_hdr) || length > max_message) {
        fault_ = "a message has an impossible length";
    } else if (length > slot_payload) {
        long_header_ = message.header;
        missing_ = length;
    } else {
        message.mad = std::span(short_mads_[count_++] = slot.data).first(length);
    }
}

void ChannelEnd::continue_long_message(const Slot& slot) {
    const std::size_t part = std::min(missing_, slot_payload);
    long_mad_.insert(long_mad_.end(), slot.data.begin(), slot.data.begin() + part);
    missing_ -= part;
    if (missing_ == 0)
        burst_[count_++] = {long_header_, long_mad_};
}

std::size_t ChannelEnd::release() noexcept {
    const std::uint32_t count = read_ - std::exchange(released_, read_);
    // Release: the slots have been copied before the client may overwrite them.
    if (count != 0)
        channel_->to_server.consumed.store(read_, std::memory_order_release);
    return count;
}

bool ChannelEnd::has_room() noexcept {
    if (written_ - taken_ < ring_slots)
        return true;
    const std::uint32_t consumed = channel_->to_client.consumed.load();
    if (published_ - consumed > published_ - taken_)
        fault_ = "its receive index is outside the ring";
    else
        taken_ = consumed;
    return written_ - taken_ < ring_slots;
}

Slot& ChannelEnd::next_slot() {
    return backlog_.empty() && has_room() ? channel_->to_client.at(written_++)
                                          : backlog_.emplace_back();
}

ib_user_mad& ChannelEnd::push(std::span<const std::byte> mad) {
    Slot& first = next_slot();
    first.header = {};
    first.header.length = sizeof first.header + mad.size();
    copy_part(first.data.data(), mad.data(), mad.size());
    for (std::size_t at = slot_payload; at < mad.size(); at += slot_payload)
        copy_part(next_slot().data.data(), &mad[at], mad.size() - at);
    return first.header;
}

std::size_t ChannelEnd::drain_backlog() noexcept {
    std::size_t count = 0;
    for (; !backlog_.empty() && has_room(); backlog_.pop_front(), ++count)
        channel_->to_client.at(written_++) = backlog_.front();
    if (count != 0)
        publish();
    return count;
}

void ChannelEnd::publish() noexcept {
    update(channel_->backlog, !backlog_.empty());
    update(channel_->throttled, throttled());
    if (std::exchange(published_, written_) == written_)
        return;
    // Sequentially consistent: publishes the slots, and precedes the load of `sleepers`.
    channel_->to_client.produced.store(published_);
    if (channel_->sleepers.load() != 0)
        ring();
}

bool ChannelEnd::throttled() const noexcept {
    return backlog_.size() >= max_backlog_slots;
}

void ChannelEnd::ring() noexcept {
    const auto unread = [&] { return channel_->to_client.consumed.load() != published_; };
    std::atomic<std::uint32_t>& rung = channel_->rung;
    if (rung.load() != 0 || !unread() || rung.exchange(1) != 0)
        return;
    // If the client has emptied the ring meanwhile, either it has seen `rung` and waits for the
    // byte, or the byte would leave its descriptor readable for nothing.
    if (!unread() && rung.exchange(0) != 0)
        return;
    const char byte = 0;
    ::send(bell_.get(), &byte, 1, MSG_NOSIGNAL);
}

void ChannelEnd::ring_if_unread() noexcept {
    const std::uint32_t consumed = channel_->to_client.consumed.load(std::memory_order_relaxed);
    if (oldest_unread_ == consumed)
        ring();
    oldest_unread_ = consumed != published_ ? std::optional(consumed) : std::nullopt;
}

bool ChannelEnd::park() noexcept {
    ring();
    // Sequentially consistent: precedes the loads of the client's indices.
    channel_->parked.store(1);
    // A message that is complete but still here waits for the server, not for the client.
    const bool can_take = !has_burst() && !throttled() && has_input();
    return !can_take && (backlog_.empty() || !has_room());
}

void ChannelEnd::unpark() noexcept {
    update(channel_->parked, 0);
}

bool ChannelEnd::shares_cpu(int cpu) noexcept {
    update(channel_->server_cpu, cpu);
    return channel_->client_cpu.load(std::memory_order_relaxed) == cpu;
}

}  // namespace ibdk::umad
