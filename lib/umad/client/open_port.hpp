// The client's end of a Channel.
#pragma once

#include "lib/umad/channel_memory.hpp"
#include "lib/umad/client/connection.hpp"

#include <chrono>
#include <thread>

namespace ibdk::umad {

/// A port that a client has opened. Any thread may use it, on either side of a fork().
///
/// send(), receive() and wait() return 0 or an errno value. receive() and wait() are cancellation
/// points, so they are not noexcept, and they hold no lock where they can be cancelled. The other
/// calls throw Error, and must run with cancellation disabled.
class OpenPort {
public:
    OpenPort(Connection connection, PortAddress address);

    /// Readable while a message waits, and hung up when the server has gone.
    int descriptor() const noexcept { return bell_.get(); }
    /// For when the program has closed the descriptor itself.
    void forget_descriptor() noexcept { bell_.release(); }
    /// Has the descriptor turn readable without delay, at the price of system calls.
    void expect_polling() noexcept;

    std::uint32_t register_agent(const Registration& registration);
    void unregister_agent(std::uint32_t agent);

    /// Queues `length` bytes of MAD, and waits if the ring is full.
    int send(const ib_user_mad& message, std::size_t length) noexcept;
    /// `length` is the room for the MAD, and becomes its size. ENOSPC leaves it queued.
    int receive(ib_user_mad& message, std::size_t& length, int timeout_ms);
    /// Waits for a message; for ever if `timeout_ms` is negative.
    int wait(int timeout_ms);

private:
    using Time = std::chrono::steady_clock::time_point;

    int wait_until(Time deadline);
    bool has_message() const noexcept;
    bool spin_for_message() noexcept;
    int take(ib_user_mad& message, std::size_t& length) noexcept;
    int consume(std::byte* data, std::size_t length) noexcept;
    int wait_for_room() noexcept;
    void wake_server() noexcept;
    void silence_bell() noexcept;
    /// Returns false if the server has gone.
    bool pause(std::chrono::microseconds duration) const noexcept;

    Connection connection_;
    ChannelMapping channel_;
    FileDescriptor bell_;
    std::atomic<bool> polled_{false};
    std::atomic<std::thread::id> last_sender_;
    std::atomic<std::uint32_t> empty_reads_{0};
};

}  // namespace ibdk::umad
