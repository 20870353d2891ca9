// One port that a client has open: what the kernel's ib_umad keeps for an open file.
#pragma once

#include "lib/umad/protocol.hpp"
#include "lib/umad/server/channel_end.hpp"
#include "lib/umad/server/node.hpp"

namespace ibdk::umad {

/// Carries messages between a Channel and the client's agents. The server's thread uses it.
class Session {
public:
    struct Counters {
        std::uint64_t sent = 0;
        std::uint64_t received = 0;
        /// Sends that timed out, or that could not be made.
        std::uint64_t failed = 0;
        /// Requests from the fabric that found the client's backlog full.
        std::uint64_t dropped = 0;
    };

    /// The sessions that the server is polling. A session joins when it has work, and must be
    /// taken out before it is destroyed.
    using AwakeList = std::vector<Session*>;

    /// See ChannelEnd for `for_client`. Throws Error.
    Session(std::shared_ptr<Node> node, ServedPort& port, AwakeList& awake,
            std::vector<FileDescriptor>& for_client);

    /// Both throw Error.
    std::uint32_t register_agent(const Registration& registration);
    void unregister_agent(std::uint32_t number);

    /// Sends a burst of the client's MADs, and returns how much it did.
    std::size_t poll();
    void wake();
    /// Called every few tens of microseconds while awake. Returns true, and is then no longer
    /// awake, if it has long been idle and the client will ring for more.
    bool doze() noexcept;
    /// Returns whether the server may sleep as far as this session goes.
    bool prepare_to_sleep() noexcept { return channel_.park(); }

    ChannelEnd& channel() noexcept { return channel_; }
    const ChannelEnd& channel() const noexcept { return channel_; }
    const Node& node() const noexcept { return *node_; }
    ServedPort& port() const noexcept { return port_; }
    const Counters& counters() const noexcept { return counters_; }
    std::size_t agent_count() const noexcept;

private:
    /// Takes the first messages of `burst`, as far as they are of one agent and there is room.
    /// Returns how many.
    std::size_t send(std::span<const ChannelEnd::Message> burst);
    void deliver(std::uint32_t agent, const mad::Message& message);
    void return_failed(ib_user_mad header, std::span<const std::byte> mad, int error);
    std::size_t outstanding() const noexcept;

    std::shared_ptr<Node> node_;
    ServedPort& port_;
    AwakeList& awake_list_;
    bool awake_ = false;
    unsigned idle_checks_ = 0;
    Counters counters_;
    ChannelEnd channel_;
    std::array<mad::Address, ChannelEnd::burst_size> addresses_;
    std::array<mad::Send, ChannelEnd::burst_size> sends_;
    std::vector<std::unique_ptr<mad::Agent>> agents_;  // by the client's number; null if free
};

}  // namespace ibdk::umad
