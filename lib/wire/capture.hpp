// Capture files that Wireshark reads.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace ibdk::wire {

/// A pcap file of ERF records, the one form in which Wireshark 4.0 decodes InfiniBand.
/// One thread at a time may use it.
class CaptureFile {
public:
    /// Creates or truncates the file. Throws Error.
    explicit CaptureFile(const std::string& path);
    /// Flushes too, but can only log a failure.
    ~CaptureFile();
    CaptureFile(const CaptureFile&) = delete;
    CaptureFile& operator=(const CaptureFile&) = delete;

    /// Records `packet`, LRH through VCRC. `time` is read off any one monotonic clock: the first
    /// packet is dated now, and the others keep their distance from it.
    void write(std::span<const std::byte> packet, std::chrono::nanoseconds time) noexcept;

    /// Hands everything to the file system. Throws Error if this or an earlier write failed.
    void flush();

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace ibdk::wire
