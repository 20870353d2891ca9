// The fabric's identifiers. All are in host byte order.
#pragma once

#include <array>
#include <cstdint>

namespace ibdk {

enum class Lid : std::uint16_t {};
enum class Qpn : std::uint32_t {};
enum class Guid : std::uint64_t {};
/// An address as the device sees it, behind the IOMMU.
enum class Iova : std::uint64_t {};
/// A GID's bytes in wire order.
using Gid = std::array<std::uint8_t, 16>;

/// The integer behind an identifier or any other enumeration.
template <class Enum>
constexpr auto raw(Enum value) noexcept {
    return static_cast<__underlying_type(Enum)>(value);
}

constexpr Iova operator+(Iova base, std::uint64_t offset) noexcept {
    return Iova{raw(base) + offset};
}

inline constexpr Lid first_multicast_lid{0xc000};
inline constexpr Lid permissive_lid{0xffff};
inline constexpr Qpn smi_qpn{0};
inline constexpr Qpn gsi_qpn{1};
inline constexpr Qpn multicast_qpn{0xff'ffff};
inline constexpr std::uint32_t gsi_qkey = 0x8001'0000;

constexpr bool is_multicast(Lid lid) noexcept {
    return lid >= first_multicast_lid && lid != permissive_lid;
}

/// A partition key: fifteen bits name the partition, and the top bit marks a full member.
class Pkey {
public:
    constexpr Pkey() noexcept = default;
    constexpr explicit Pkey(std::uint16_t value) noexcept : value_(value) {}

    constexpr std::uint16_t value() const noexcept { return value_; }
    constexpr std::uint16_t partition() const noexcept { return value_ & 0x7fff; }
    constexpr bool full_member() const noexcept { return (value_ & 0x8000) != 0; }
    /// 0x0000 and 0x8000 both mark an empty table entry.
    constexpr bool valid() const noexcept { return partition() != 0; }
    constexpr Pkey as_full() const noexcept { return Pkey(value_ | 0x8000); }
    constexpr Pkey as_limited() const noexcept { return Pkey(partition()); }

    /// Whether the two may talk: the same partition, and at least one a full member.
    constexpr bool admits(Pkey other) const noexcept {
        return valid() && partition() == other.partition() &&
               (full_member() || other.full_member());
    }

    constexpr bool operator==(const Pkey&) const noexcept = default;

private:
    std::uint16_t value_ = 0;
};

inline constexpr Pkey default_pkey{0xffff};

}  // namespace ibdk
