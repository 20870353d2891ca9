#include "lib/mad/rmpp_sender.hpp"

#include <algorithm>

namespace ibdk::mad {

using wire::RmppStatus;

RmppSender::RmppSender(std::span<const std::byte> message)
    : message_(message.begin(), message.end()),
      segment_size_(full_size(MadHeader::at(message.data()))),
      headers_size_(
          wire::rmpp_headers_size(MadHeader::at(message.data()).get(MadHeader::mgmt_class))),
      segments_(std::max<std::size_t>(1, (message.size() - headers_size_ + data_per_segment() - 1) /
                                             data_per_segment())) {}

std::size_t RmppSender::write_next(std::byte* mad) noexcept {
    const std::size_t offset = headers_size_ + sent_++ * data_per_segment();
    const std::size_t length = std::min(data_per_segment(), message_.size() - offset);
    std::memset(mad, 0, segment_size_);
    std::memcpy(mad, message_.data(), headers_size_);
    std::memcpy(mad + headers_size_, message_.data() + offset, length);

    // The first segment announces the whole payload, in which the class's header counts once for
    // each segment; the last gives its own.
    const std::size_t class_header = headers_size_ - RmppHeader::size;
    std::size_t payload = 0;
    if (sent_ == segments_)
        payload = class_header + length;
    else if (sent_ == 1)
        payload = segments_ * class_header + message_.size() - headers_size_;

    RmppHeader& header = RmppHeader::at(mad);
    std::ranges::fill(header[RmppHeader::rmpp_fields], std::byte{});
    header.set(RmppHeader::version, UMAD_RMPP_VERSION)
        .set(RmppHeader::type, wire::RmppType::data)
        .set(RmppHeader::active, true)
        .set(RmppHeader::first, sent_ == 1)
        .set(RmppHeader::last, sent_ == segments_)
        .set(RmppHeader::segment_number, sent_)
        .set(RmppHeader::payload_length, payload);
    return segment_size_;
}

RmppStatus RmppSender::acknowledge(std::uint32_t segment, std::uint32_t window_last) noexcept {
    if (window_last < segment)
        return RmppStatus::window_too_small;
    if (segment > segments_ || segment > window_last_)
        return RmppStatus::segment_too_big;
    // Otherwise a newer ACK has overtaken it.
    if (segment >= acknowledged_ && window_last >= window_last_) {
        acknowledged_ = segment;
        window_last_ = window_last;
        sent_ = std::max(sent_, segment);
    }
    return RmppStatus::normal;
}

void RmppSender::restart() noexcept {
    sent_ = acknowledged_ = 0;
    window_last_ = 1;
}

}  // namespace ibdk::mad
