// Both CRCs in one pass, by carry-less multiplication.
//
// Read bit i of n bytes as the coefficient of y^i. A CRC register then ends as that polynomial
// times y^(-8n), modulo the CRC's own. This is linear in the bytes, so it is the sum of each qword
// times a weight that depends only on its distance from the end, and no product waits for another.
// The weights are taken modulo the product of the two CRCs' polynomials, so one sum serves both;
// where the two read the headers differently, the difference is weighted and added afterwards.
#include "lib/wire/crc_method.hpp"

#ifdef __x86_64__
#include <immintrin.h>

namespace ibdk::wire {
namespace {

constexpr std::uint64_t multiply(std::uint64_t a, std::uint64_t b) {
    std::uint64_t product = 0;
    for (unsigned bit = 0; bit < 64; ++bit)
        product ^= (b >> bit & 1) != 0 ? a << bit : 0;
    return product;
}

constexpr std::uint64_t divide_by_y(std::uint64_t value, unsigned times, std::uint64_t modulus) {
    for (; times != 0; --times)
        value = (value ^ ((value & 1) != 0 ? modulus : 0)) >> 1;
    return value;
}

/// A CRC's polynomial, and the constants that reduce a sum modulo it.
struct Modulus {
    constexpr explicit Modulus(std::uint64_t reflected)
        : value(reflected << 1 | 1), y_to_minus_64(divide_by_y(1, 64, value)) {
        for (unsigned bit = 1; bit < 64; ++bit)
            inverse ^= multiply(inverse, value) & 1ULL << bit;
    }

    std::uint64_t value;
    std::uint64_t y_to_minus_64;
    std::uint64_t inverse = 1;  // modulo y^64
};

constexpr Modulus icrc_modulus(icrc_polynomial);
constexpr Modulus vcrc_modulus(vcrc_polynomial);

/// Weights carry a factor of y^128, which reduce() takes out again.
class Weights {
public:
    constexpr Weights() {
        constexpr std::uint64_t modulus = multiply(icrc_modulus.value, vcrc_modulus.value);
        constexpr unsigned degree = 32 + 16;
        std::uint64_t weight = 1;
        for (unsigned times = 0; times < 128; ++times)
            weight = weight << 1 ^ ((weight >> (degree - 1)) != 0 ? modulus : 0);
        for (std::size_t distance = 4; distance <= max_packet_size; distance += 4) {
            weight = divide_by_y(weight, 32, modulus);
            rows_[row(distance)][column(distance)] = weight;
        }
    }

    /// One weight for each qword of `size` bytes, and a vector's worth of zeros after them.
    const std::uint64_t* of(std::size_t size) const noexcept {
        return &rows_[row(size)][column(size)];
    }

private:
    static constexpr std::size_t row(std::size_t distance) { return distance / 4 % 2; }
    static constexpr std::size_t column(std::size_t distance) {
        return (max_packet_size - distance) / 8;
    }

    alignas(64) std::array<std::array<std::uint64_t, max_packet_size / 8 + 8>, 2> rows_{};
};

constexpr Weights weights;

inline __m128i load(const void* at) noexcept {
    return _mm_loadu_si128(static_cast<const __m128i*>(at));
}

[[gnu::target("pclmul")]] inline __m128i times(__m128i low_qword, std::uint64_t factor) noexcept {
    return _mm_clmulepi64_si128(low_qword, _mm_cvtsi64_si128(factor), 0x00);
}

[[gnu::target("pclmul")]] inline __m128i dot(__m128i a, __m128i b) noexcept {
    return _mm_clmulepi64_si128(a, b, 0x00) ^ _mm_clmulepi64_si128(a, b, 0x11);
}

/// `sum` over y^128: a fold, then Montgomery's reduction.
[[gnu::target("pclmul")]] inline std::uint32_t reduce(__m128i sum, const Modulus& by) noexcept {
    const __m128i folded = times(sum, by.y_to_minus_64) ^ _mm_srli_si128(sum, 8);
    const __m128i multiple = times(times(folded, by.inverse), by.value);
    return _mm_cvtsi128_si32(_mm_srli_si128(folded ^ multiple, 8));
}

[[gnu::target("pclmul")]] inline std::uint16_t
finish_vcrc(__m128i sum, std::span<const std::byte> bytes) noexcept {
    const __m128i initial = _mm_cvtsi32_si128(0xffff);
    return reduce(sum ^ times(initial, *weights.of(bytes.size())), vcrc_modulus);
}

[[gnu::target("pclmul")]] inline CrcRegisters
finish_both(__m128i sum, std::span<const std::byte> bytes) noexcept {
    const std::uint64_t* weight = weights.of(bytes.size());
    const bool global = VariantBits::is_global(bytes);
    const __m128i initial = _mm_cvtsi32_si128(-1);
    const __m128i variant = load(global ? &VariantBits::global : &VariantBits::local);
    __m128i difference = dot((~load(bytes.data()) & variant) ^ initial, load(weight));
    if (global) {
        const __m128i bth = _mm_loadu_si64(&bytes[VariantBits::global_bth_qword * 8]);
        difference ^= times(~bth & _mm_cvtsi64_si128(VariantBits::of_bth),
                            weight[VariantBits::global_bth_qword]);
    }
    return {reduce(sum ^ difference, icrc_modulus), finish_vcrc(sum, bytes)};
}

[[gnu::target("pclmul")]] inline __m128i sum_sse(std::span<const std::byte> bytes) noexcept {
    const std::uint64_t* weight = weights.of(bytes.size());
    const std::byte* at = bytes.data();
    std::size_t left = bytes.size();
    __m128i sum = _mm_setzero_si128();
    for (; left >= 16; left -= 16, at += 16, weight += 2)
        sum ^= dot(load(at), load(weight));
    if (left >= 8) {
        sum ^= times(_mm_loadu_si64(at), *weight++);
        at += 8;
    }
    if (left % 8 != 0)
        sum ^= times(_mm_loadu_si32(at), *weight);
    return sum;
}

[[gnu::target("pclmul")]] CrcRegisters both_sse(std::span<const std::byte> bytes) noexcept {
    return finish_both(sum_sse(bytes), bytes);
}

[[gnu::target("pclmul")]] std::uint16_t vcrc_sse(std::span<const std::byte> bytes) noexcept {
    return finish_vcrc(sum_sse(bytes), bytes);
}

[[gnu::target("pclmul,avx512f,vpclmulqdq")]] inline __m512i
dot(__m512i data, const std::uint64_t* weight) noexcept {
    const __m512i factors = _mm512_loadu_si512(weight);
    return _mm512_clmulepi64_epi128(data, factors, 0x00) ^
           _mm512_clmulepi64_epi128(data, factors, 0x11);
}

[[gnu::target("pclmul,avx512f,vpclmulqdq")]] inline __m128i
sum_avx512(std::span<const std::byte> bytes) noexcept {
    const std::uint64_t* weight = weights.of(bytes.size());
    const std::byte* at = bytes.data();
    std::size_t left = bytes.size();
    __m512i sum = _mm512_setzero_si512();
    for (; left > 64; left -= 64, at += 64, weight += 8)
        sum ^= dot(_mm512_loadu_si512(at), weight);
    sum ^= dot(_mm512_maskz_loadu_epi32((1U << left / 4) - 1, at), weight);

    // The masked forms, because GCC 12 warns of its own header in the plain ones.
    const __m256i halves = _mm512_maskz_extracti64x4_epi64(0xff, sum, 0) ^
                           _mm512_maskz_extracti64x4_epi64(0xff, sum, 1);
    return _mm256_castsi256_si128(halves) ^ _mm256_extracti128_si256(halves, 1);
}

[[gnu::target("pclmul,avx512f,vpclmulqdq")]] CrcRegisters
both_avx512(std::span<const std::byte> bytes) noexcept {
    return finish_both(sum_avx512(bytes), bytes);
}

[[gnu::target("pclmul,avx512f,vpclmulqdq")]] std::uint16_t
vcrc_avx512(std::span<const std::byte> bytes) noexcept {
    return finish_vcrc(sum_avx512(bytes), bytes);
}

}  // namespace

std::vector<CrcMethod> clmul_crc_methods() {
    __builtin_cpu_init();
    std::vector<CrcMethod> methods;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq"))
        methods.push_back({"avx512", both_avx512, vcrc_avx512});
    if (__builtin_cpu_supports("pclmul"))
        methods.push_back({"sse", both_sse, vcrc_sse});
    return methods;
}

}  // namespace ibdk::wire

#else

std::vector<ibdk::wire::CrcMethod> ibdk::wire::clmul_crc_methods() {
    return {};
}

#endif
