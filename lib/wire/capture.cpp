#include "lib/wire/capture.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"
#include "lib/wire/packet.hpp"

#include <pcap/pcap.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <utility>

namespace ibdk::wire {
namespace {

struct ErfHeader : BigEndianLayout<ErfHeader, 16> {
    static constexpr std::uint8_t infiniband = 21;
    static constexpr std::uint8_t varying_length = 4;

    static constexpr Bytes<0x0, 8> timestamp{};  // seconds as 32.32 fixed point, little-endian
    static constexpr Field<0x8, 31, 24> type{};
    static constexpr Field<0x8, 23, 16> flags{};
    static constexpr Field<0x8, 15, 0> record_length{};
    static constexpr Field<0xc, 15, 0> wire_length{};
};

constexpr std::size_t max_record_size = ErfHeader::size + max_packet_size;

}  // namespace

struct CaptureFile::State {
    std::string path;
    std::unique_ptr<pcap_t, decltype(&pcap_close)> handle{
        pcap_open_dead_with_tstamp_precision(DLT_ERF, max_record_size, PCAP_TSTAMP_PRECISION_NANO),
        &pcap_close};
    std::unique_ptr<pcap_dumper_t, decltype(&pcap_dump_close)> dumper{nullptr, &pcap_dump_close};
    std::optional<std::chrono::nanoseconds> to_wall_clock;
    int unreported_error = 0;

    void note_error() noexcept {
        std::FILE* file = pcap_dump_file(dumper.get());
        if (std::ferror(file) != 0) {
            unreported_error = errno;
            std::clearerr(file);
        }
    }
};

CaptureFile::CaptureFile(const std::string& path) : state_(std::make_unique<State>()) {
    state_->path = path;
    if (!state_->handle)
        throw std::bad_alloc();
    // Opened here because libpcap would take "-" for standard output.
    std::FILE* file = std::fopen(path.c_str(), "wbe");
    if (file == nullptr)
        fail_errno(fmt::format("cannot create the capture file {}", path));
    state_->dumper.reset(pcap_dump_fopen(state_->handle.get(), file));
    if (!state_->dumper)
        fail(std::errc::io_error, "cannot write the capture file {}: {}", path,
             pcap_geterr(state_->handle.get()));
    flush();
}

CaptureFile::~CaptureFile() {
    try {
        flush();
    } catch (const std::exception& error) {
        log(LogLevel::error, "{}", error.what());
    }
}

void CaptureFile::write(std::span<const std::byte> packet, std::chrono::nanoseconds time) noexcept {
    if (!state_->to_wall_clock)
        state_->to_wall_clock = std::chrono::system_clock::now().time_since_epoch() - time;
    constexpr std::uint64_t ns_per_second = 1'000'000'000;
    const std::uint64_t date_ns = (time + *state_->to_wall_clock).count();
    const std::uint64_t seconds = date_ns / ns_per_second;
    const std::uint64_t ns = date_ns % ns_per_second;

    const std::size_t kept = std::min(packet.size(), max_packet_size);
    ErfHeader header;
    const std::uint64_t timestamp = htole64(seconds << 32 | (ns << 32) / ns_per_second);
    std::memcpy(header[ErfHeader::timestamp].data(), &timestamp, sizeof timestamp);
    header.set(ErfHeader::type, ErfHeader::infiniband)
        .set(ErfHeader::flags, ErfHeader::varying_length)
        .set(ErfHeader::record_length, ErfHeader::size + kept)
        .set(ErfHeader::wire_length, std::min<std::size_t>(packet.size(), 0xffff));
    std::array<std::byte, max_record_size> record;
    ErfHeader::at(record.data()) = header;
    std::copy_n(packet.begin(), kept, record.begin() + ErfHeader::size);

    pcap_pkthdr entry{};
    entry.ts.tv_sec = seconds;
    entry.ts.tv_usec = ns;  // nanoseconds, at this file's precision
    entry.caplen = entry.len = ErfHeader::size + kept;
    pcap_dump(reinterpret_cast<u_char*>(state_->dumper.get()), &entry,
              reinterpret_cast<const u_char*>(record.data()));
    state_->note_error();
}

void CaptureFile::flush() {
    pcap_dump_flush(state_->dumper.get());
    state_->note_error();
    if (state_->unreported_error != 0) {
        errno = std::exchange(state_->unreported_error, 0);
        fail_errno(fmt::format("cannot write the capture file {}", state_->path));
    }
}

}  // namespace ibdk::wire
