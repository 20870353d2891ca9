#include "apps/perf/pattern.hpp"

#include <bit>
#include <cstring>

namespace ibdk::perf {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Each word of a payload is this much more than the one before.
constexpr std::uint64_t word_step = 0x1656'67b1'9e37'79f9;

using Vector16 [[gnu::vector_size(16)]] = std::uint64_t;
using Vector32 [[gnu::vector_size(32)]] = std::uint64_t;
using Vector64 [[gnu::vector_size(64)]] = std::uint64_t;

/// The words of a pattern, a vector at a time. Inlined, it takes its caller's instruction set.
template <class Vector>
class Words {
public:
    [[gnu::always_inline]] explicit Words(std::uint64_t first) noexcept {
        for (std::size_t index = 0; index < count; ++index)
            next_[index] = first + index * word_step;
    }

    [[gnu::always_inline]] void fill(std::span<std::byte> payload) noexcept {
        std::byte* at = payload.data();
#pragma GCC unroll 4
        for (std::size_t left = payload.size() / width; left != 0; --left, at += width) {
            std::memcpy(at, &next_, width);
            next_ += count * word_step;
        }
        if (const Vector last = next_; payload.size() % width != 0)
            std::memcpy(at, &last, payload.size() % width);
    }

    [[gnu::always_inline]] bool match(std::span<const std::byte> payload) noexcept {
        const std::byte* at = payload.data();
        Vector differences{};
#pragma GCC unroll 4
        for (std::size_t left = payload.size() / width; left != 0; --left, at += width) {
            Vector found;
            std::memcpy(&found, at, width);
            differences |= found ^ next_;
            next_ += count * word_step;
        }
        std::uint64_t any = 0;
        for (std::size_t index = 0; index < count; ++index)
            any |= differences[index];
        const Vector last = next_;
        return any == 0 &&
               (payload.size() % width == 0 || std::memcmp(at, &last, payload.size() % width) == 0);
    }

private:
    static constexpr std::size_t width = sizeof(Vector);
    static constexpr std::size_t count = width / sizeof(std::uint64_t);

    Vector next_{};
};

#ifdef __x86_64__
[[gnu::target("avx512f")]] void fill_avx512(std::uint64_t first,
                                            std::span<std::byte> payload) noexcept {
    Words<Vector64>(first).fill(payload);
}

[[gnu::target("avx512f")]] bool match_avx512(std::uint64_t first,
                                             std::span<const std::byte> payload) noexcept {
    return Words<Vector64>(first).match(payload);
}

[[gnu::target("avx2")]] void fill_avx2(std::uint64_t first, std::span<std::byte> payload) noexcept {
    Words<Vector32>(first).fill(payload);
}

[[gnu::target("avx2")]] bool match_avx2(std::uint64_t first,
                                        std::span<const std::byte> payload) noexcept {
    return Words<Vector32>(first).match(payload);
}
#endif

Pattern::Width find_widest() noexcept {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f"))
        return Pattern::Width::avx512;
    if (__builtin_cpu_supports("avx2"))
        return Pattern::Width::avx2;
#endif
    return Pattern::Width::baseline;
}

}  // namespace

const Pattern::Width Pattern::widest = find_widest();

void Pattern::fill(std::span<std::byte> payload, Width width) const noexcept {
    switch (width) {
#ifdef __x86_64__
    case Width::avx512: return fill_avx512(first_, payload);
    case Width::avx2: return fill_avx2(first_, payload);
#endif
    default: return Words<Vector16>(first_).fill(payload);
    }
}

bool Pattern::matches(std::span<const std::byte> payload, Width width) const noexcept {
    switch (width) {
#ifdef __x86_64__
    case Width::avx512: return match_avx512(first_, payload);
    case Width::avx2: return match_avx2(first_, payload);
#endif
    default: return Words<Vector16>(first_).match(payload);
    }
}

}  // namespace ibdk::perf
