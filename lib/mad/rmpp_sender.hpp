// The sending side of one RMPP transfer: which segment may go next, and what it holds.
#pragma once

#include "lib/mad/classify.hpp"

#include <vector>

namespace ibdk::mad {

class RmppSender {
public:
    /// `message` is its class's headers, then the data.
    explicit RmppSender(std::span<const std::byte> message);

    std::vector<std::byte>& message() noexcept { return message_; }
    std::uint32_t acknowledged() const noexcept { return acknowledged_; }
    bool complete() const noexcept { return acknowledged_ == segments_; }
    bool window_open() const noexcept { return sent_ < segments_ && sent_ < window_last_; }

    /// Writes the next segment, and returns its length. The window must be open.
    std::size_t write_next(std::byte* mad) noexcept;
    /// Takes an ACK. Anything but `normal` is the reason to abort.
    wire::RmppStatus acknowledge(std::uint32_t segment, std::uint32_t window_last) noexcept;
    /// Goes back to the first segment that is not acknowledged.
    void rewind() noexcept { sent_ = acknowledged_; }
    /// Starts again, for a new receiver.
    void restart() noexcept;

private:
    std::size_t data_per_segment() const noexcept { return segment_size_ - headers_size_; }

    std::vector<std::byte> message_;
    std::size_t segment_size_;
    std::size_t headers_size_;
    std::uint32_t segments_;
    std::uint32_t sent_ = 0;
    std::uint32_t acknowledged_ = 0;
    std::uint32_t window_last_ = 1;
};

}  // namespace ibdk::mad
