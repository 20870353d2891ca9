// The limit for moving messages in software: one memcpy and one CRC-32 of each byte.
#include "apps/common/command_line.hpp"
#include "lib/base/fail.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <random>

namespace ibdk::bench {
namespace {

constexpr const char* copy_crc_name = "ibdk-copy-crc";

struct alignas(4096) Page {
    std::array<unsigned char, 4096> bytes;
};

/// Buffers of one size, which are used in turn.
class Slots {
public:
    Slots(std::size_t count, std::size_t size)
        : count_(count),
          pages_each_((size + sizeof(Page) - 1) / sizeof(Page)),
          pages_(count * pages_each_) {}

    unsigned char* operator[](std::uint64_t number) noexcept {
        return reinterpret_cast<unsigned char*>(&pages_[number % count_ * pages_each_]);
    }

private:
    std::size_t count_;
    std::size_t pages_each_;
    std::vector<Page> pages_;
};

int copy_and_sum(int argc, const char* const* argv) {
    std::size_t size = 65536;
    std::size_t piece = 4096;
    std::size_t source_count = 1;
    std::size_t target_count = 1;
    double duration_s = 1;
    app::CommandLine line(copy_crc_name, "Measure memcpy plus ISA-L's CRC-32; print JSON.",
                          "ibdk-copy-crc --sources 4 --targets 8 --piece 16384");
    line.number("--size", "BYTES", size, "Of a message (65536)", 1, 1 << 20);
    line.number("--piece", "BYTES", piece, "Copied before they are summed (4096)", 1, 1 << 20);
    line.number("--sources", "N", source_count, "Buffers to copy from, in turn (1)", 1, 1024);
    line.number("--targets", "N", target_count, "Buffers to copy to, in turn (1)", 1, 1024);
    line.real("--duration", "S", duration_s, "Seconds to run (1)", 0.001, 3600);
    line.parse(argc, argv);

    Slots sources(source_count, size);
    Slots targets(target_count, size);
    std::vector<std::uint32_t> sums;
    std::minstd_rand random(std::random_device{}());
    for (std::size_t index = 0; index < source_count; ++index) {
        std::generate_n(sources[index], size, std::ref(random));
        sums.push_back(crc32_gzip_refl(0, sources[index], size));
    }

    constexpr unsigned messages_per_clock_reading = 64;
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> elapsed{};
    std::uint64_t number = 0;
    for (; elapsed.count() < duration_s; elapsed = std::chrono::steady_clock::now() - start) {
        for (unsigned turn = 0; turn < messages_per_clock_reading; ++turn, ++number) {
            const unsigned char* const from = sources[number];
            unsigned char* const to = targets[number];
            std::uint32_t sum = 0;
            for (std::size_t at = 0; at < size; at += piece) {
                const std::size_t length = std::min(piece, size - at);
                std::memcpy(to + at, from + at, length);
                sum = crc32_gzip_refl(sum, to + at, length);
            }
            if (sum != sums[number % source_count])
                fail(std::errc::io_error, "copy {} has the wrong CRC", number);
        }
    }
    fmt::print("{{\"bytes_per_s\": {}}}\n", static_cast<double>(number * size) / elapsed.count());
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::copy_crc_name,
                                  [&] { return ibdk::bench::copy_and_sum(argc, argv); });
}
