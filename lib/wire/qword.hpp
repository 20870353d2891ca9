// Little-endian 64-bit words as types: the sibling of layout.hpp for Omni-Path and its adapters.
//
// A field is declared once, as bits msb:lsb. Using a field of another word does not compile.
#pragma once

#include <endian.h>

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace ibdk::wire {

inline std::uint64_t load_le64(const std::byte* at) noexcept {
    std::uint64_t value = 0;
    std::memcpy(&value, at, sizeof value);
    return le64toh(value);
}

inline void store_le64(std::byte* at, std::uint64_t value) noexcept {
    value = htole64(value);
    std::memcpy(at, &value, sizeof value);
}

/// A value, not a view: it starts as zero, and is copied to and from memory or a register whole.
template <class Self>
class Qword {
public:
    /// `Value` is an integer, an enumeration, bool or Pkey.
    template <unsigned Msb, unsigned Lsb,
              class Value = std::conditional_t<(Msb - Lsb < 32), std::uint32_t, std::uint64_t>>
    struct Field {
        static_assert(Lsb <= Msb && Msb < 64);
        static constexpr std::uint64_t max = ~std::uint64_t{0} >> (63 - Msb + Lsb);
        static constexpr std::uint64_t mask = max << Lsb;
    };

    template <unsigned Bit>
    using Flag = Field<Bit, Bit, bool>;

    static constexpr Self of(std::uint64_t bits) noexcept {
        Self word;
        word.bits_ = bits;
        return word;
    }
    static Self load(const std::byte* at) noexcept { return of(load_le64(at)); }
    void store(std::byte* at) const noexcept { store_le64(at, bits_); }

    /// In the host's byte order.
    constexpr std::uint64_t bits() const noexcept { return bits_; }

    template <unsigned Msb, unsigned Lsb, class Value>
    constexpr Value get(Field<Msb, Lsb, Value> field) const noexcept {
        return static_cast<Value>((bits_ & field.mask) >> Lsb);
    }

    template <unsigned Msb, unsigned Lsb, class Value>
    constexpr Self& set(Field<Msb, Lsb, Value> field, std::type_identity_t<Value> value) noexcept {
        std::uint64_t bits = 0;
        if constexpr (std::is_class_v<Value>)
            bits = value.value();
        else
            bits = static_cast<std::uint64_t>(value);
        assert(bits <= field.max);
        bits_ = (bits_ & ~field.mask) | bits << Lsb;
        return static_cast<Self&>(*this);
    }

private:
    std::uint64_t bits_ = 0;
};

}  // namespace ibdk::wire
