// The values of the chip's registers.
#pragma once

#include "sim/hfi1/profile.hpp"

#include <memory>
#include <utility>

namespace ibdk::sim::hfi1 {

/// Storage for every qword below the PIO space, made a page at a time. All start as zero.
class CsrFile {
public:
    std::uint64_t& at(std::uint32_t offset) noexcept {
        auto& page = pages_[offset / page_size];
        if (!page) [[unlikely]]
            page = std::make_unique<Page>();
        return (*page)[offset % page_size / 8];
    }

    template <class Csr>
    Csr get(unsigned index = 0) noexcept {
        return Csr::of(at(Csr::address(index)));
    }

    template <class Csr>
    void put(Csr value, unsigned index = 0) noexcept {
        at(Csr::address(index)) = value.bits();
    }

    /// For registers that are one number.
    template <class Csr>
    std::uint64_t& value(unsigned index = 0) noexcept {
        return at(Csr::address(index));
    }

    /// Entry `index` of a table that is packed into an array of registers from the low bits up.
    template <class Csr, unsigned Bits>
    std::uint32_t entry(unsigned index) noexcept {
        constexpr unsigned per_register = 64 / Bits;
        return value<Csr>(index / per_register) >> index % per_register * Bits & ((1U << Bits) - 1);
    }

    /// Both ends are multiples of 4 KiB.
    void zero(std::uint32_t from, std::uint32_t to) noexcept {
        for (std::uint32_t page = from / page_size; page < to / page_size; ++page)
            if (pages_[page])
                pages_[page]->fill(0);
    }

private:
    static constexpr std::uint32_t page_size = 4096;
    using Page = std::array<std::uint64_t, page_size / 8>;

    std::array<std::unique_ptr<Page>, hw::block::pio / page_size> pages_;
};

/// A write that the host has made, and that is already in the CsrFile.
struct CsrWrite {
    /// Whether it went to that register, or to any of that array.
    template <class Csr>
    bool is() const noexcept {
        const std::uint32_t distance = offset - Csr::offset;
        return distance < Csr::count * Csr::stride && distance % Csr::stride == 0;
    }

    template <class Csr>
    unsigned index() const noexcept {
        return (offset - Csr::offset) / Csr::stride;
    }

    template <class Flag>
    bool rose(Flag flag) const noexcept {
        return (value & ~before & flag.mask) != 0;
    }

    template <class Flag>
    bool fell(Flag flag) const noexcept {
        return (~value & before & flag.mask) != 0;
    }

    std::uint32_t offset = 0;
    std::uint64_t value = 0;
    std::uint64_t before = 0;
};

}  // namespace ibdk::sim::hfi1
