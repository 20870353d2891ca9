// Claiming and resetting the adapter.
#pragma once

#include "lib/driver/bus.hpp"

namespace ibdk::mlx4 {

/// Whether `bar0` reads as all ones, as it does when no device answers.
bool is_gone(const pci::Registers& bar0) noexcept;

/// Holds the adapter's ownership word. Construction also resets the chip, as Linux's
/// mlx4_load_one() does, because firmware cannot be started twice.
class Ownership {
public:
    explicit Ownership(driver::Bus& bus);
    ~Ownership();
    Ownership(const Ownership&) = delete;
    Ownership& operator=(const Ownership&) = delete;

    /// All of BAR 0.
    const pci::Registers& registers() const noexcept { return registers_; }

private:
    [[noreturn]] void refuse(std::string_view obstacle) const;
    void reset();
    void release() noexcept;

    driver::Bus& bus_;
    pci::Registers registers_;
};

}  // namespace ibdk::mlx4
