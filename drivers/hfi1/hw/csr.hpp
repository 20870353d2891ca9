// The chip's identity, the blocks of BAR 0, and what all its registers (CSRs) have in common.
//
// No manual is public. Every header in this folder takes its facts from Linux 6.1's
// drivers/infiniband/hw/hfi1, and keeps the names of chip_registers.h and chip.h.
#pragma once

#include <ibdk/types.hpp>

#include "lib/wire/qword.hpp"

namespace ibdk::hfi1::hw {

inline constexpr std::uint16_t vendor_id = 0x8086;
inline constexpr std::uint16_t device_id_discrete = 0x24f0;
inline constexpr std::uint16_t device_id_integrated = 0x24f1;
inline constexpr std::uint32_t bar_size = 64 << 20;

namespace block {
inline constexpr std::uint32_t cce = 0;
inline constexpr std::uint32_t msix_table = 0x10'0000;
inline constexpr std::uint32_t msix_pba = 0x11'0000;
inline constexpr std::uint32_t asic = 0x40'0000;  // shared by the two HFIs of a chip
inline constexpr std::uint32_t misc = 0x50'0000;
inline constexpr std::uint32_t dcc = 0x60'0000;
inline constexpr std::uint32_t lcb = 0x60'1000;
inline constexpr std::uint32_t dc8051 = 0x60'2000;
inline constexpr std::uint32_t rxe = 0x100'0000;
inline constexpr std::uint32_t txe = 0x180'0000;
inline constexpr std::uint32_t pio = 0x200'0000;
}  // namespace block

inline constexpr unsigned max_contexts = 160;  // of either direction
inline constexpr unsigned max_sdma_engines = 16;
inline constexpr unsigned data_vl_count = 8;
inline constexpr std::uint8_t vl15 = 15;

/// A register, or `Count` of them `Stride` bytes apart. Each is read and written whole.
template <class Self, std::uint32_t Offset, unsigned Count = 1, std::uint32_t Stride = 8>
struct Csr : wire::Qword<Self> {
    static constexpr std::uint32_t offset = Offset;
    static constexpr unsigned count = Count;
    static constexpr std::uint32_t stride = Stride;

    static constexpr std::uint32_t address(unsigned index = 0) noexcept {
        assert(index < Count);
        return Offset + Stride * index;
    }
};

inline constexpr std::uint32_t context_stride = 0x100;

template <class Self, std::uint32_t Offset>
using ContextCsr = Csr<Self, Offset, max_contexts, context_stride>;
template <class Self, std::uint32_t Offset>
using EngineCsr = Csr<Self, Offset, max_sdma_engines, context_stride>;

/// Counters by VL have one for each data VL and then VL 15's.
inline constexpr unsigned vl_counter_count = data_vl_count + 1;
constexpr unsigned vl_counter_index(std::uint8_t vl) noexcept {
    return vl == vl15 ? data_vl_count : vl;
}

}  // namespace ibdk::hfi1::hw
