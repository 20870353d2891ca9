// Hardware and wire layouts as types.
//
// A field is declared once, as a manual's table gives it: the byte offset of its dword, then bits
// msb:lsb. Using a field of another layout, or one past the end, does not compile.
#pragma once

#include <endian.h>

#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace ibdk::wire {

inline std::uint16_t load_be16(const std::byte* at) noexcept {
    std::uint16_t value = 0;
    std::memcpy(&value, at, sizeof value);
    return be16toh(value);
}

inline std::uint32_t load_be32(const std::byte* at) noexcept {
    std::uint32_t value = 0;
    std::memcpy(&value, at, sizeof value);
    return be32toh(value);
}

inline std::uint64_t load_be64(const std::byte* at) noexcept {
    std::uint64_t value = 0;
    std::memcpy(&value, at, sizeof value);
    return be64toh(value);
}

inline void store_be16(std::byte* at, std::uint16_t value) noexcept {
    value = htobe16(value);
    std::memcpy(at, &value, sizeof value);
}

inline void store_be32(std::byte* at, std::uint32_t value) noexcept {
    value = htobe32(value);
    std::memcpy(at, &value, sizeof value);
}

inline void store_be64(std::byte* at, std::uint64_t value) noexcept {
    value = htobe64(value);
    std::memcpy(at, &value, sizeof value);
}

/// A layout is its bytes and nothing else: it starts zeroed, has no alignment, and can be laid
/// over any memory with at().
template <class Self, std::size_t Size>
class BigEndianLayout {
public:
    static constexpr std::size_t size = Size;

    /// Bits of one dword. `Value` is an integer, an enumeration, bool or Pkey.
    template <std::size_t Offset, unsigned Msb, unsigned Lsb, class Value = std::uint32_t>
    struct Field {
        static_assert(Offset % 4 == 0 && Offset + 4 <= Size && Lsb <= Msb && Msb < 32);
        static constexpr std::size_t offset = Offset;
        static constexpr std::uint32_t max = ~0U >> (31 - Msb + Lsb);
        static constexpr std::uint32_t mask = max << Lsb;
    };

    template <std::size_t Offset, unsigned Bit>
    using Flag = Field<Offset, Bit, Bit, bool>;

    /// Two whole dwords.
    template <std::size_t Offset, class Value = std::uint64_t>
    struct Field64 {
        static_assert(Offset % 4 == 0 && Offset + 8 <= Size);
        static constexpr std::size_t offset = Offset;
    };

    /// Bytes taken as they are, reached with operator[].
    template <std::size_t Offset, std::size_t Length>
    struct Bytes {
        static_assert(Offset + Length <= Size);
        static constexpr std::size_t offset = Offset;
    };

    /// Another layout or a byte array such as Gid, reached with operator[].
    template <std::size_t Offset, class Inner>
    struct Nested {
        static_assert(Offset + sizeof(Inner) <= Size && alignof(Inner) == 1);
        static constexpr std::size_t offset = Offset;
    };

    static Self& at(std::byte* memory) noexcept { return *reinterpret_cast<Self*>(memory); }
    static const Self& at(const std::byte* memory) noexcept {
        return *reinterpret_cast<const Self*>(memory);
    }

    template <std::size_t Offset, unsigned Msb, unsigned Lsb, class Value>
    Value get(Field<Offset, Msb, Lsb, Value> field) const noexcept {
        // The narrowest load that holds the field, which spares most fields a swap and a shift.
        constexpr std::size_t first = Offset + 3 - Msb / 8;
        constexpr unsigned more_bytes = Msb / 8 - Lsb / 8;
        std::uint32_t bits = 0;
        if constexpr (more_bytes == 0)
            bits = std::to_integer<std::uint32_t>(bytes_[first]) >> Lsb % 8;
        else if constexpr (more_bytes == 1)
            bits = load_be16(&bytes_[first]) >> Lsb % 8;
        else
            bits = load_be32(&bytes_[Offset]) >> Lsb;
        return static_cast<Value>(bits & field.max);
    }

    template <std::size_t Offset, unsigned Msb, unsigned Lsb, class Value>
    Self& set(Field<Offset, Msb, Lsb, Value> field, std::type_identity_t<Value> value) noexcept {
        std::uint32_t bits = 0;
        if constexpr (std::is_class_v<Value>)
            bits = value.value();
        else
            bits = static_cast<std::uint32_t>(value);
        assert(bits <= field.max);
        store_be32(&bytes_[Offset], (load_be32(&bytes_[Offset]) & ~field.mask) | bits << Lsb);
        return static_cast<Self&>(*this);
    }

    template <std::size_t Offset, class Value>
    Value get(Field64<Offset, Value> /*field*/) const noexcept {
        return static_cast<Value>(load_be64(&bytes_[Offset]));
    }

    template <std::size_t Offset, class Value>
    Self& set(Field64<Offset, Value> /*field*/, std::type_identity_t<Value> value) noexcept {
        store_be64(&bytes_[Offset], static_cast<std::uint64_t>(value));
        return static_cast<Self&>(*this);
    }

    template <std::size_t Offset, std::size_t Length>
    std::span<std::byte, Length> operator[](Bytes<Offset, Length> /*field*/) noexcept {
        return bytes().template subspan<Offset, Length>();
    }

    template <std::size_t Offset, std::size_t Length>
    std::span<const std::byte, Length> operator[](Bytes<Offset, Length> /*field*/) const noexcept {
        return bytes().template subspan<Offset, Length>();
    }

    template <std::size_t Offset, class Inner>
    Inner& operator[](Nested<Offset, Inner> /*field*/) noexcept {
        return *reinterpret_cast<Inner*>(&bytes_[Offset]);
    }

    template <std::size_t Offset, class Inner>
    const Inner& operator[](Nested<Offset, Inner> /*field*/) const noexcept {
        return *reinterpret_cast<const Inner*>(&bytes_[Offset]);
    }

    std::span<std::byte, Size> bytes() noexcept { return bytes_; }
    std::span<const std::byte, Size> bytes() const noexcept { return bytes_; }

private:
    std::array<std::byte, Size> bytes_{};
};

}  // namespace ibdk::wire
