// Test payloads. Every word depends on the seed and on its place, so that a stale, shifted or
// misdelivered payload fails the check. Words are in the host's byte order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace ibdk::testpmd {

/// Two words, which the compiler keeps in one vector register.
using WordPair = std::uint64_t __attribute__((vector_size(16)));

constexpr std::size_t whole_pairs(std::size_t bytes) noexcept {
    return bytes - bytes % sizeof(WordPair);
}

/// For a span of fixed size, such as a MAD's data, the loops are unrolled.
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

    template <std::size_t Extent>
    void fill(std::span<std::byte, Extent> out) const noexcept {
        WordPair words{start_, start_ + step_};
        const std::size_t whole = whole_pairs(out.size());
#pragma GCC unroll 16
        for (std::size_t at = 0; at < whole; at += sizeof words, words += 2 * step_)
            std::memcpy(&out[at], &words, sizeof words);
        const WordPair last = words;
        std::memcpy(out.data() + whole, &last, out.size() - whole);
    }

    template <class Byte, std::size_t Extent>
    bool matches(std::span<Byte, Extent> in) const noexcept {
        WordPair words{start_, start_ + step_};
        WordPair differences{};
        const std::size_t whole = whole_pairs(in.size());
#pragma GCC unroll 16
        for (std::size_t at = 0; at < whole; at += sizeof words, words += 2 * step_) {
            WordPair stored;
            std::memcpy(&stored, &in[at], sizeof stored);
            differences |= stored ^ words;
        }
        const WordPair last = words;
        return (differences[0] | differences[1]) == 0 &&
               std::memcmp(in.data() + whole, &last, in.size() - whole) == 0;
    }

private:
    std::uint64_t start_;
    std::uint64_t step_ = 0x9e37'79b9'7f4a'7c15;
};

template <std::size_t Extent>
void complement(std::span<std::byte, Extent> data) noexcept {
    const auto flip = [data](std::size_t at, auto words) {
        std::memcpy(&words, &data[at], sizeof words);
        words = ~words;
        std::memcpy(&data[at], &words, sizeof words);
        return sizeof words;
    };
    const std::size_t whole = whole_pairs(data.size());
#pragma GCC unroll 16
    for (std::size_t at = 0; at < whole; at += sizeof(WordPair))
        flip(at, WordPair{});
    std::size_t at = whole;
    if (data.size() - at >= sizeof(std::uint64_t))
        at += flip(at, std::uint64_t{});
    while (at < data.size())
        at += flip(at, std::byte{});
}

}  // namespace ibdk::testpmd
