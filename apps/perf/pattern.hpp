// Payloads in which every eight bytes say which QP, message and offset they belong to.
#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace ibdk::perf {

class Pattern {
public:
    /// The factors are odd, so even the first byte differs between neighbouring messages.
    Pattern(std::size_t lane, std::uint64_t number) noexcept
        : first_((number + 1) * 0x9e37'79b9'7f4a'7c15 + lane * 0xc2b2'ae3d'27d4'eb4f) {}

    void fill(std::span<std::byte> payload) const noexcept {
        each_word(payload.size(), [&](std::size_t at, std::uint64_t word, std::size_t size) {
            std::memcpy(&payload[at], &word, size);
        });
    }

    bool matches(std::span<const std::byte> payload) const noexcept {
        std::uint64_t difference = 0;
        each_word(payload.size(), [&](std::size_t at, std::uint64_t word, std::size_t size) {
            std::uint64_t found = word;
            std::memcpy(&found, &payload[at], size);
            difference |= found ^ word;
        });
        return difference == 0;
    }

private:
    template <class Visit>
    void each_word(std::size_t size, Visit visit) const noexcept {
        std::uint64_t word = first_;
        std::size_t at = 0;
        for (; size - at >= 8; at += 8, word += 0x1656'67b1'9e37'79f9)
            visit(at, htole64(word), 8);
        if (at != size)
            visit(at, htole64(word), size - at);
    }

    std::uint64_t first_;
};

}  // namespace ibdk::perf
