#include "lib/mad/rmpp_receiver.hpp"

namespace ibdk::mad {
namespace {

using wire::RmppStatus;
using wire::RmppType;

// Linux's senders repeat a segment every two seconds, and its receivers remember for ten.
constexpr Clock::Duration lifetime = std::chrono::seconds(10);
constexpr std::size_t max_remembered = 16384;
constexpr std::uint32_t max_window = 64;

}  // namespace

RmppReceiver::Key RmppReceiver::key_of(const std::byte* mad, const Address& peer) noexcept {
    const MadHeader& header = MadHeader::at(mad);
    return {header.get(MadHeader::tid),
            peer.ah.dlid,
            peer.qpn,
            peer.pkey.partition(),
            header.get(MadHeader::mgmt_class),
            header.get(MadHeader::class_version),
            header.get(MadHeader::method)};
}

RmppReceiver::Result RmppReceiver::take(std::span<const std::byte> mad, const Address& peer,
                                        Interest interest) noexcept {
    const RmppHeader& header = RmppHeader::at(mad.data());
    const std::uint32_t segment = header.get(RmppHeader::segment_number);
    if (header.get(RmppHeader::status) != RmppStatus::normal)
        return refuse(mad.data(), peer, RmppStatus::illegal_status);
    if (segment == 0 || header.get(RmppHeader::first) != (segment == 1))
        return refuse(mad.data(), peer, RmppStatus::inconsistent_first);

    const Key key = key_of(mad.data(), peer);
    auto found = transfers_.find(key);
    // A transaction that is still waiting has used the TID again.
    if (found != transfers_.end() && found->second.complete && interest == Interest::response) {
        erase(found->second);
        found = transfers_.end();
    }
    if (found == transfers_.end()) {
        if (segment != 1 || interest == Interest::none) {
            ++context_.counters.unmatched;
            return {};
        }
        // Too large for certain: the class's header, which it repeats, is under a fifth of it.
        if (header.get(RmppHeader::payload_length) / 5 * 4 > context_.config.max_rmpp_bytes)
            return refuse(mad.data(), peer, RmppStatus::resources_exhausted);
        try {
            found = transfers_.try_emplace(key).first;
        } catch (const std::bad_alloc&) {
            return refuse(mad.data(), peer, RmppStatus::resources_exhausted);
        }
        found->second.key = key;
        found->second.peer = peer;
    }

    Transfer& transfer = found->second;
    if (!transfer.complete && interest == Interest::none)
        return refuse(mad.data(), peer, RmppStatus::resources_exhausted);
    if (!transfer.complete && segment == transfer.received + 1)
        return append(transfer, mad);
    // A repeat means that an ACK was lost. After a gap, one ACK tells the sender where to resume.
    if (segment <= transfer.received || transfer.acknowledged != transfer.received)
        acknowledge(transfer, mad.data());
    return {};
}

RmppReceiver::Result RmppReceiver::append(Transfer& transfer,
                                          std::span<const std::byte> mad) noexcept {
    const RmppHeader& header = RmppHeader::at(mad.data());
    const bool last = header.get(RmppHeader::last);
    const std::size_t headers_size = wire::rmpp_headers_size(transfer.key.mgmt_class);
    const std::size_t begin = transfer.received == 0 ? 0 : headers_size;
    std::size_t end = full_size(header[RmppHeader::header]);
    if (last)
        end = std::clamp(RmppHeader::size + header.get(RmppHeader::payload_length), headers_size,
                         end);
    if (end > mad.size())
        return refuse(mad.data(), transfer.peer, RmppStatus::inconsistent_length);

    const std::size_t cost = end - begin + (transfer.received == 0 ? sizeof(Transfer) : 0);
    if (charged_ + cost > context_.config.max_rmpp_bytes)
        return refuse(mad.data(), transfer.peer, RmppStatus::resources_exhausted);
    try {
        transfer.message.insert(transfer.message.end(), mad.begin() + begin, mad.begin() + end);
    } catch (const std::bad_alloc&) {
        return refuse(mad.data(), transfer.peer, RmppStatus::resources_exhausted);
    }
    charged_ += cost;
    transfer.charged += cost;

    if (++transfer.received == transfer.window_last || last) {
        if (!last)
            transfer.window_last += std::min(max_window, context_.config.receive_depth / 8);
        acknowledge(transfer, mad.data());
    }
    if (!last) {
        keep(transfer, active_);
        return {.advanced = true};
    }

    ++context_.counters.rmpp_received;
    charged_ -= std::exchange(transfer.charged, 0);
    transfer.complete = true;
    keep(transfer, complete_);
    if (++complete_count_ > max_remembered)
        erase(static_cast<Transfer&>(*complete_.front()));
    return {.advanced = true, .message = std::move(transfer.message)};
}

RmppReceiver::Result RmppReceiver::refuse(const std::byte* mad, const Address& peer,
                                          RmppStatus status) noexcept {
    const RmppType type =
        status == RmppStatus::resources_exhausted ? RmppType::stop : RmppType::abort;
    send_control(channel_, mad, peer, {.type = type, .status = status});
    ++context_.counters.rmpp_aborts;
    abandon(mad, peer);
    return {.refused = true};
}

bool RmppReceiver::abandon(const std::byte* mad, const Address& peer) noexcept {
    const auto found = transfers_.find(key_of(mad, peer));
    if (found == transfers_.end() || found->second.complete)
        return false;
    erase(found->second);
    return true;
}

void RmppReceiver::acknowledge(Transfer& transfer, const std::byte* mad) noexcept {
    transfer.acknowledged = transfer.received;
    send_control(channel_, mad, transfer.peer,
                 {.segment_number = transfer.received, .new_window_last = transfer.window_last});
}

void RmppReceiver::keep(Transfer& transfer, TimerList& list) noexcept {
    transfer.deadline = context_.clock.now() + lifetime;
    list.push_back(transfer);
}

void RmppReceiver::erase(Transfer& transfer) noexcept {
    charged_ -= transfer.charged;
    complete_count_ -= transfer.complete;
    transfer.stop();
    transfers_.erase(Key(transfer.key));
}

void RmppReceiver::expire(Clock::Duration now) noexcept {
    for (const TimerList* list : {&active_, &complete_}) {
        for (;;) {
            auto* const oldest = static_cast<Transfer*>(list->front());
            if (oldest == nullptr || oldest->deadline > now)
                break;
            if (oldest->complete)
                erase(*oldest);
            else
                refuse(oldest->message.data(), oldest->peer, RmppStatus::total_time_too_long);
        }
    }
}

}  // namespace ibdk::mad
