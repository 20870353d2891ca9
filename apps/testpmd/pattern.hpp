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
        WordPair words{start_, start_ + step_};
        for (; out.size() >= sizeof words; out = out.subspan(sizeof words), words += 2 * step_)
            std::memcpy(out.data(), &words, sizeof words);
        const WordPair last = words;
        std::memcpy(out.data(), &last, out.size());
    }

    bool matches(std::span<const std::byte> in) const noexcept {
        WordPair words{start_, start_ + step_};
        WordPair differences{};
        for (; in.size() >= sizeof words; in = in.subspan(sizeof words), words += 2 * step_) {
            WordPair stored;
            std::memcpy(&stored, in.data(), sizeof stored);
            differences |= stored ^ words;
        }
        const WordPair last = words;
        return (differences[0] | differences[1]) == 0 &&
               std::memcmp(in.data(), &last, in.size()) == 0;
    }

private:
    std::uint64_t start_;
    std::uint64_t step_ = 0x9e37'79b9'7f4a'7c15;
};

inline void complement(std::span<std::byte> data) noexcept {
    for (WordPair words; data.size() >= sizeof words; data = data.subspan(sizeof words)) {
        std::memcpy(&words, data.data(), sizeof words);
        words = ~words;
        std::memcpy(data.data(), &words, sizeof words);
    }
    for (std::byte& byte : data)
        byte = ~byte;
}

}  // namespace ibdk::testpmd
