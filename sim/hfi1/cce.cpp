#include "sim/hfi1/cce.hpp"

#include <bit>

namespace ibdk::sim::hfi1 {

using namespace hw;

void Cce::interrupt(unsigned source) noexcept {
    csrs.value<CceIntStatus>(source / 64) |= std::uint64_t{1} << source % 64;
    deliver(source / 64);
}

void Cce::deliver(unsigned index) noexcept {
    std::uint64_t& blocked = csrs.value<CceIntBlocked>(index);
    std::uint64_t due = csrs.value<CceIntStatus>(index) & csrs.value<CceIntMask>(index) & ~blocked;
    blocked |= due;
    for (; due != 0; due &= due - 1)
        chip.interrupt(csrs.entry<CceIntMap, 8>(64 * index + std::countr_zero(due)));
}

void Cce::flag(const ErrorGroup& group, std::uint64_t flags, unsigned index) noexcept {
    csrs.at(group.status(index)) |= flags;
    if ((csrs.at(group.mask(index)) & flags) != 0)
        interrupt(group.source + index);
}

void Cce::written(const CsrWrite& write) noexcept {
    if (write.is<CceIntClear>()) {
        csrs.value<CceIntStatus>(write.index<CceIntClear>()) &= ~write.value;
        csrs.value<CceIntBlocked>(write.index<CceIntClear>()) &= ~write.value;
        csrs.at(write.offset) = 0;
    } else if (write.is<CceIntForce>()) {
        csrs.value<CceIntStatus>(write.index<CceIntForce>()) |= write.value;
        csrs.at(write.offset) = 0;
        deliver(write.index<CceIntForce>());
    } else if (write.is<CceIntMask>()) {
        deliver(write.index<CceIntMask>());
    } else {
        error_register_written(write);
    }
}

void Cce::error_register_written(const CsrWrite& write) noexcept {
    for (const ErrorGroup& group : errors::all) {
        const unsigned index = (write.offset - group.offset) / context_stride;
        if (index >= group.count)
            continue;
        std::uint64_t& status = csrs.at(group.status(index));
        if (write.offset == group.clear(index)) {
            status &= ~write.value;
            csrs.at(write.offset) = 0;
        } else if (write.offset == group.mask(index)) {
            flag(group, status & ~write.before, index);
        }
    }
}

bool Cce::publish(Iova iova, std::uint64_t value) noexcept {
    std::byte* memory = chip.dma().writable(Iova{raw(iova) & ~std::uint64_t{7}});
    if (memory != nullptr)
        __atomic_store_n(reinterpret_cast<std::uint64_t*>(memory), htole64(value),
                         __ATOMIC_RELEASE);
    return memory != nullptr;
}

}  // namespace ibdk::sim::hfi1
