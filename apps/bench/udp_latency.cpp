// The kernel's UDP over loopback, timed as ibdk-perf times simulated adapters: both ends on one
// thread, which never sleeps, and half of each round trip.
#include "apps/common/command_line.hpp"
#include "apps/perf/pattern.hpp"
#include "apps/perf/samples.hpp"
#include "lib/base/fail.hpp"
#include "lib/base/file_descriptor.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>

namespace ibdk::bench {
namespace {

constexpr const char* udp_latency_name = "ibdk-udp-latency";

/// On a free port of 127.0.0.1.
class UdpSocket {
public:
    UdpSocket() : socket_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
        const timeval patience{.tv_sec = 5};
        socklen_t size = sizeof address_;
        if (!socket_ || bind(socket_.get(), address(), size) != 0 ||
            getsockname(socket_.get(), address(), &size) != 0 ||
            setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0)
            fail_errno("cannot open a UDP socket on 127.0.0.1");
    }

    void connect_to(UdpSocket& other) const {
        if (connect(socket_.get(), other.address(), sizeof address_) != 0)
            fail_errno("cannot connect two UDP sockets on 127.0.0.1");
    }

    /// Sends message `number`, and has `other` receive and check it.
    void pass(const UdpSocket& other, std::uint64_t number, std::span<std::byte> out,
              std::span<std::byte> in) const {
        const perf::Pattern pattern(0, number);
        pattern.fill(out);
        if (send(socket_.get(), out.data(), out.size(), 0) != std::ssize(out) ||
            recv(other.socket_.get(), in.data(), in.size(), 0) != std::ssize(in))
            fail_errno("cannot pass a datagram over loopback");
        if (!pattern.matches(in))
            fail(std::errc::io_error, "datagram {} has wrong data", number);
    }

private:
    sockaddr* address() noexcept { return reinterpret_cast<sockaddr*>(&address_); }

    FileDescriptor socket_;
    sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

int time_round_trips(int argc, const char* const* argv) {
    std::size_t size = 64;
    std::uint64_t count = 100'000;
    app::CommandLine line(udp_latency_name, "Measure UDP's latency over loopback; print JSON.",
                          "ibdk-udp-latency --size 64 --count 100000");
    line.number("--size", "BYTES", size, "Of a message (64)", 1, 4096);
    line.number("--count", "N", count, "Round trips (100000)", 1);
    line.parse(argc, argv);

    UdpSocket near;
    UdpSocket far;
    near.connect_to(far);
    far.connect_to(near);
    std::vector<std::byte> out(size);
    std::vector<std::byte> in(size);
    perf::Samples samples(count);
    for (std::uint64_t trip = 0; trip < count; ++trip) {
        const auto start = std::chrono::steady_clock::now();
        near.pass(far, 2 * trip, out, in);
        far.pass(near, 2 * trip + 1, out, in);
        samples.add((std::chrono::steady_clock::now() - start) / 2);
    }
    const perf::Latency us = samples.summary().value_or(perf::Latency{});
    fmt::print("{{\"median\": {}, \"p99\": {}, \"p99_9\": {}}}\n", us.median, us.p99, us.p99_9);
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::udp_latency_name,
                                  [&] { return ibdk::bench::time_round_trips(argc, argv); });
}
