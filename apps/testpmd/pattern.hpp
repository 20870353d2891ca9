// Test payloads. Every word depends on the seed and on its place, so that a stale, shifted or
// misdelivered payload fails the check.
#pragma once

#include <endian.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace ibdk::testpmd {

class Pattern {
public:
    explicit Pattern(std::uint64_t seed) noexcept : start_((seed + 1) * 0xbf58'476d'1ce4'e5b9) {}

    /// The pattern with every bit flipped.
    Pattern complement() const noexcept {
        Pattern flipped = *this;
        flipped.start_ = ~start_;
        flipped.step_ = -step_;
        return flipped;
    }

    void fill(std::span<std::byte> out) const noexcept {
        std::uint64_t word = start_;
        for (; out.size() >= sizeof word; out = out.subspan(sizeof word), word += step_) {
            const std::uint64_t stored = htole64(word);
            std::memcpy(out.data(), &stored, sizeof stored);
        }
        for (std::size_t i = 0; i < out.size(); ++i)
            out[i] = static_cast<std::byte>(word >> 8 * i);
    }

    bool matches(std::span<const std::byte> in) const noexcept {
        std::uint64_t word = start_;
        std::uint64_t differences = 0;
        for (; in.size() >= sizeof word; in = in.subspan(sizeof word), word += step_) {
            std::uint64_t stored = 0;
            std::memcpy(&stored, in.data(), sizeof stored);
            differences |= le64toh(stored) ^ word;
        }
        for (std::size_t i = 0; i < in.size(); ++i)
            differences |= (static_cast<std::uint64_t>(in[i]) ^ word >> 8 * i) & 0xff;
        return differences == 0;
    }

private:
    std::uint64_t start_;
    std::uint64_t step_ = 0x9e37'79b9'7f4a'7c15;
};

}  // namespace ibdk::testpmd
