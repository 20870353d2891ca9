// The server's end of a Channel.
#pragma once

#include "lib/umad/socket.hpp"

#include <deque>
#include <span>
#include <vector>

namespace ibdk::umad {

/// Moves whole messages through the rings, trusting nothing that it reads there. Only the
/// constructor makes a system call that can fail. One thread uses it.
class ChannelEnd {
public:
    struct Message {
        ib_user_mad header{};
        std::span<const std::byte> mad;
    };

    /// Adds the memory and the bell's other end to `for_client`. Throws Error.
    explicit ChannelEnd(std::vector<FileDescriptor>& for_client);

    /// Readable when the client has rung, and hung up when it has closed the port.
    int bell() const noexcept { return bell_.get(); }
    void drain_bell() noexcept;
    /// What the client has done to its rings, or null. A broken channel moves nothing more.
    const char* fault() const noexcept { return fault_; }

    /// Learns what the client has queued since the last look, and returns whether there is any.
    bool look() noexcept;
    /// The next of those, in the server's own memory, until pop(). Null if none is complete.
    const Message* front();
    void pop() noexcept { complete_ = false; }
    /// Gives the slots that front() has read back to the client, and returns how many.
    std::size_t release() noexcept;
    bool has_input() const noexcept;

    /// Queues a message for the client, in the backlog if the ring is full.
    void push(const ib_user_mad& header, std::span<const std::byte> mad);
    /// Moves what fits from the backlog to the ring, and returns how many slots.
    std::size_t drain_backlog() noexcept;
    /// Shows the client what was pushed, and wakes it if it sleeps.
    void publish() noexcept;
    /// The client has left so much unread that it gets no more room to send.
    bool throttled() const noexcept;
    std::size_t backlog_slots() const noexcept { return backlog_.size(); }

    /// Rings the bell if no message has been read since the last call though some were waiting.
    /// The client may be in a poll() of its own, of which the drop-in knows nothing.
    void ring_if_unread() noexcept;
    /// Asks the client to ring when it next makes work. Returns false if it just has.
    bool park() noexcept;
    void unpark() noexcept;
    /// Tells the client where the server runs, and returns whether the client last ran there too.
    bool shares_cpu(int cpu) noexcept;

private:
    bool has_room() noexcept;
    bool begin_message(const Slot& slot);
    void ring() noexcept;

    ChannelMapping channel_;
    FileDescriptor bell_;
    const char* fault_ = nullptr;

    // From the client.
    std::uint32_t available_ = 0;
    std::uint32_t read_ = 0;
    std::uint32_t released_ = 0;
    Message message_;
    bool complete_ = false;
    std::array<std::byte, slot_payload> short_mad_{};
    std::vector<std::byte> long_mad_;
    std::size_t missing_ = 0;  // bytes of `long_mad_` still to come

    // To the client.
    std::uint32_t written_ = 0;
    std::uint32_t published_ = 0;
    std::uint32_t taken_ = 0;
    std::optional<std::uint32_t> oldest_unread_;
    std::deque<Slot> backlog_;
};

}  // namespace ibdk::umad
