// Reassembles the RMPP messages that arrive at a port, within a budget of memory.
#pragma once

#include "lib/mad/rmpp_control.hpp"
#include "lib/mad/timer_wheel.hpp"

#include <map>

namespace ibdk::mad {

class RmppReceiver {
public:
    enum class Interest : std::uint8_t {
        request,   ///< an agent is registered for it
        response,  ///< a transaction awaits it
        none,      ///< a response whose transaction has ended
    };

    struct Result {
        bool advanced = false;
        bool refused = false;            ///< the transfer was stopped or aborted
        std::vector<std::byte> message;  ///< not empty when it is complete
    };

    RmppReceiver(PortContext& context, Channel& channel) noexcept
        : context_(context), channel_(channel) {}

    /// Takes a DATA packet, and acknowledges it when that is due.
    Result take(std::span<const std::byte> mad, const Address& peer, Interest interest) noexcept;
    /// Forgets the transfer that a sender's ABORT names. False if none is under way.
    bool abandon(const std::byte* mad, const Address& peer) noexcept;
    void expire(Clock::Duration now) noexcept;

private:
    struct Key {
        std::uint64_t tid;
        Lid slid;
        Qpn src_qpn;
        std::uint16_t partition;
        std::uint8_t mgmt_class;
        std::uint8_t class_version;
        std::uint8_t method;

        auto operator<=>(const Key&) const = default;
    };

    struct Transfer : Timer {
        Key key{};
        Address peer;
        std::vector<std::byte> message;
        std::size_t charged = 0;  ///< against the budget
        std::uint32_t received = 0;
        std::uint32_t acknowledged = 0;
        std::uint32_t window_last = 1;
        bool complete = false;
        Clock::Duration deadline{};
    };

    static Key key_of(const std::byte* mad, const Address& peer) noexcept;

    Result append(Transfer& transfer, std::span<const std::byte> mad) noexcept;
    Result refuse(const std::byte* mad, const Address& peer, wire::RmppStatus status) noexcept;
    void acknowledge(Transfer& transfer, const std::byte* mad) noexcept;
    void keep(Transfer& transfer, TimerList& list) noexcept;
    void erase(Transfer& transfer) noexcept;

    PortContext& context_;
    Channel& channel_;
    std::map<Key, Transfer> transfers_;
    TimerList active_;    ///< by the time of their latest segment
    TimerList complete_;  ///< remembered, in case the last ACK was lost
    std::size_t complete_count_ = 0;
    std::size_t charged_ = 0;
};

}  // namespace ibdk::mad
