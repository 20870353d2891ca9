// Packet sequence numbers, and the timer encodings that go with them.
#pragma once

#include <ibdk/clock.hpp>

#include <cstdint>

namespace ibdk::transport {

inline constexpr std::uint32_t psn_mask = 0xff'ffff;
/// Half of the PSNs lie behind the expected one, and name duplicates.
inline constexpr std::uint32_t psn_half_range = 1U << 23;

/// A PSN counted on without wrapping, so that two can be compared as plain numbers.
using Sequence = std::uint64_t;

constexpr std::uint32_t to_psn(Sequence sequence) noexcept {
    return sequence & psn_mask;
}

/// A Sequence for the first PSN of a connection, with room behind it for duplicates.
constexpr Sequence first_sequence(std::uint32_t psn) noexcept {
    return Sequence{psn_mask} + 1 + to_psn(psn);
}

/// The Sequence with this PSN that is nearest to `reference`.
constexpr Sequence nearest_sequence(std::uint32_t psn, Sequence reference) noexcept {
    const Sequence lowest = reference - psn_half_range;
    return lowest + to_psn(psn - lowest);
}

/// The wait for an acknowledgement, 4.096 µs times a power of two. A code of 0 means for ever.
constexpr Clock::Duration ack_timeout(std::uint8_t code) noexcept {
    return Clock::Duration(4096LL << (code & 31));
}

/// The wait that an RNR NAK asks for. From code 2 on it doubles every second code, and 0 stands
/// where 32 would.
constexpr Clock::Duration rnr_delay(std::uint8_t code) noexcept {
    constexpr std::chrono::microseconds unit(10);
    const unsigned step = code == 0 ? 32 : code;
    return step == 1 ? unit : unit * ((2 + step % 2) << (step / 2 - 1));
}

}  // namespace ibdk::transport
