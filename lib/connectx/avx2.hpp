// The data path's work on one entry, with AVX2. It has the members of Scalar, and their meanings.
#pragma once

#include "lib/connectx/shuffles.hpp"

#include <immintrin.h>

namespace ibdk::connectx {

struct Avx2 {
    template <class Loop, class Queue, class Entry, class... Rest>
    [[gnu::target("avx2,movbe"), gnu::flatten, gnu::noinline]] static std::size_t
    run(Loop loop, Queue& queue, std::span<Entry> burst, Rest&... rest) noexcept {
        return loop(Avx2(), queue, burst, rest...);
    }

    [[gnu::target("avx2")]] static void put_segment(std::byte* to, const ibv_sge& sge) noexcept {
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                         _mm_shuffle_epi8(load_lane(&sge), load_lane(&segment_shuffle)));
    }

    template <const HeaderLayout& Layout>
    class HeaderWriter {
    public:
        [[gnu::target("avx2")]] HeaderWriter(const PreparedHeader& prepared,
                                             std::uint32_t wqe_index) noexcept
            : path_(load(&prepared.path)),
              first_(load(prepared.bytes.data())),
              second_(load(&prepared.bytes[vector_size])),
              wqe_index_(_mm256_set1_epi32(static_cast<int>(wqe_index))) {}

        [[gnu::target("avx2")]] bool serves(const AddressHandle& ah) const noexcept {
            return _mm256_testz_si256(load(&ah) ^ path_, load(&path_bytes)) != 0;
        }

        [[gnu::target("avx2")]] void put(std::byte* wqe, const Datagram& datagram) noexcept {
            constexpr std::size_t qpn = offsetof(Datagram, to.qpn);
            static_assert(offsetof(Datagram, to.qkey) == qpn + 4 &&
                          qpn + lane_size <= sizeof datagram && offsetof(AddressHandle, dlid) == 0);
            // Both lanes become what header_shuffle() starts from.
            __m256i fields = _mm256_broadcastsi128_si256(
                load_lane(reinterpret_cast<const std::byte*>(&datagram) + qpn));
            fields = _mm256_blend_epi32(
                fields, _mm256_broadcastd_epi32(_mm_loadu_si32(datagram.to.ah)), 0b1000'1000);
            if constexpr (Layout.wqe_index.length != 0) {
                fields = _mm256_blend_epi32(fields, wqe_index_, 0b0100'0100);
                wqe_index_ = _mm256_add_epi32(wqe_index_, _mm256_set1_epi32(Layout.index_step));
            }

            __m256i second = second_;
            if constexpr (shuffle.fills_any_from(vector_size))
                second |= _mm256_shuffle_epi8(fields, load(&shuffle[vector_size]));
            store(wqe, _mm256_shuffle_epi8(fields, load(&shuffle)) | first_ |
                           load(&flags[datagram.flags * vector_size]));
            store(wqe + vector_size, second);
        }

    private:
        static constexpr auto shuffle = header_shuffle(Layout);
        static constexpr auto flags = header_flags(Layout);

        __m256i path_;
        __m256i first_;
        __m256i second_;
        __m256i wqe_index_;
    };

    template <class Cqe>
    class ArrivalDecoder {
    public:
        [[gnu::target("avx2")]] ArrivalDecoder(ArrivalKind kind, Qpn qpn) noexcept
            : mask_(load(&shuffle.masks[raw(kind)])),
              constants_(_mm256_blend_epi32(load(&shuffle.constants),
                                            _mm256_set1_epi32(static_cast<int>(qpn)), qpn_dword)) {}

        [[gnu::target("avx2")]] void decode(const Cqe& cqe,
                                            WorkCompletion& completion) const noexcept {
            __m256i fields = _mm256_permutevar8x32_epi32(load(&cqe.bytes()[shuffle.source]),
                                                         load(&shuffle.dwords));
            if constexpr (shuffle.shifts != decltype(shuffle.shifts){})
                fields = _mm256_srlv_epi32(fields, load(&shuffle.shifts));
            fields = _mm256_shuffle_epi8(fields, load(&shuffle.bytes)) & mask_;
            store(reinterpret_cast<std::byte*>(&completion) + shuffle.target,
                  _mm256_min_epu8(fields, load(&shuffle.ceilings)) | constants_);
        }

    private:
        static constexpr CqeShuffle<Cqe> shuffle{};
        static constexpr int qpn_dword = 1 << (offsetof(WorkCompletion, qpn) - shuffle.target) / 4;

        __m256i mask_;
        __m256i constants_;
    };

private:
    [[gnu::target("avx2")]] static __m128i load_lane(const void* from) noexcept {
        return _mm_loadu_si128(static_cast<const __m128i*>(from));
    }

    [[gnu::target("avx2")]] static __m256i load(const void* from) noexcept {
        return _mm256_loadu_si256(static_cast<const __m256i*>(from));
    }

    [[gnu::target("avx2")]] static void store(void* to, __m256i value) noexcept {
        _mm256_storeu_si256(static_cast<__m256i*>(to), value);
    }
};

}  // namespace ibdk::connectx
