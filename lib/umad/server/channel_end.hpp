// The server's end of a Channel.
#pragma once

#include "lib/umad/channel_memory.hpp"
#include "lib/umad/socket.hpp"

#include <deque>
#include <span>
#include <vector>

namespace ibdk::umad {

/// Moves whole messages through the rings, trusting nothing that it reads there. Only the
/// constructor makes a system call that can fail. One thread uses it.
class ChannelEnd {
public:
    /// The most that one client sends before the others get their turn.
    static constexpr std::size_t burst_size = 32;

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
    /// The next burst of those that are complete, in the server's own memory until popped.
    std::span<const Message> front();
    void pop(std::size_t count) noexcept { first_ += count; }
    /// Gives the slots that front() has read back to the client, and returns how many.
    std::size_t release() noexcept;
    bool has_input() const noexcept;

    /// Queues a message for the client, in the backlog if the ring is full. Returns its header,
    /// blank but for the length, to be written before the next call and never read. A header that
    /// was built elsewhere and copied would make the processor wait for every earlier store.
    ib_user_mad& push(std::span<const std::byte> mad);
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
    Slot& next_slot();
    bool has_burst() const noexcept { return first_ != count_; }
    void begin_message(const Slot& slot);
    void continue_long_message(const Slot& slot);
    void ring() noexcept;

    ChannelMapping channel_;
    FileDescriptor bell_;
    const char* fault_ = nullptr;

    // From the client.
    std::uint32_t available_ = 0;
    std::uint32_t read_ = 0;
    std::uint32_t released_ = 0;
    std::array<Message, burst_size> burst_;
    std::size_t first_ = 0;  // that has not been popped
    std::size_t count_ = 0;
    alignas(cache_line) std::array<std::array<std::byte, slot_payload>, burst_size> short_mads_{};
    // A message of several slots ends its burst.
    ib_user_mad long_header_{};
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
