// The reliable multi-packet protocol's header, and the classes that carry one. The figures are
// those of Linux's include/rdma/ib_mad.h.
#pragma once

#include "lib/wire/mad.hpp"

namespace ibdk::wire {

enum class RmppType : std::uint8_t { data = 1, ack = 2, stop = 3, abort = 4 };

enum class RmppStatus : std::uint8_t {
    normal = 0,
    resources_exhausted = 1,
    total_time_too_long = 118,
    inconsistent_length = 119,
    inconsistent_first = 120,
    bad_type = 121,
    window_too_small = 122,
    segment_too_big = 123,
    illegal_status = 124,
    unsupported_version = 125,
    too_many_retries = 126,
    unspecified = 127,
};

struct RmppHeader : BigEndianLayout<RmppHeader, 36> {
    static constexpr Nested<0x00, MadHeader> header{};
    static constexpr Field<0x18, 31, 24, std::uint8_t> version{};
    static constexpr Field<0x18, 23, 16, RmppType> type{};
    static constexpr Flag<0x18, 10> last{};
    static constexpr Flag<0x18, 9> first{};
    static constexpr Flag<0x18, 8> active{};
    static constexpr Field<0x18, 7, 0, RmppStatus> status{};
    static constexpr Field<0x1c, 31, 0> segment_number{};
    static constexpr Field<0x20, 31, 0> payload_length{};   // DATA
    static constexpr Field<0x20, 31, 0> new_window_last{};  // ACK
    static constexpr Bytes<0x18, 12> rmpp_fields{};
};

/// The header of the vendor classes 0x30 to 0x4f.
struct VendorHeader : BigEndianLayout<VendorHeader, 40> {
    static constexpr Field<0x24, 23, 0> oui{};
};

constexpr bool has_oui(std::uint8_t mgmt_class) noexcept {
    return mgmt_class >= UMAD_CLASS_VENDOR_RANGE2_START &&
           mgmt_class <= UMAD_CLASS_VENDOR_RANGE2_END;
}

/// The length of the headers that every segment repeats, or 0 for a class without RMPP.
constexpr std::size_t rmpp_headers_size(std::uint8_t mgmt_class) noexcept {
    switch (mgmt_class) {
    case UMAD_CLASS_SUBN_ADM: return 56;
    case UMAD_CLASS_DEVICE_MGMT:
    case UMAD_CLASS_DEVICE_ADM:
    case UMAD_CLASS_BIS: return 64;
    default: return has_oui(mgmt_class) ? VendorHeader::size : 0;
    }
}

}  // namespace ibdk::wire
