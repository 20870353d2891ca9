// The chip control engine, through which every other block of the model reaches the host.
#pragma once

#include "sim/hfi1/csr_file.hpp"
#include "sim/hfi1/rules.hpp"
#include "sim/pci/chip.hpp"

namespace ibdk::sim::hfi1 {

/// The registers, interrupts and error flags that the blocks share. Like every class of the
/// model, it is used under the simulation's lock.
class Cce {
public:
    Cce(Chip& owner, const Profile& kind) noexcept : chip(owner), profile(kind) {}

    void interrupt(unsigned source) noexcept;
    /// Sets flags of a group, and interrupts if its mask has any of them.
    void flag(const hw::ErrorGroup& group, std::uint64_t flags, unsigned index = 0) noexcept;
    /// Acts on the interrupt and error registers.
    void written(const CsrWrite& write) noexcept;

    bool frozen() noexcept { return csrs.get<hw::CceStatus>().get(hw::CceStatus::froze) != 0; }

    /// Release store: the host sees the qword after all that was written before it.
    bool publish(Iova iova, std::uint64_t value) noexcept;

    Chip& chip;
    const Profile& profile;
    CsrFile csrs;
    Clock::Duration now{};

private:
    void deliver(unsigned index) noexcept;
    void error_register_written(const CsrWrite& write) noexcept;
};

}  // namespace ibdk::sim::hfi1
