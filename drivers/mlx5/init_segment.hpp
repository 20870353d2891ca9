// The registers at the start of BAR 0.
#pragma once

#include "drivers/mlx5/hw/bar.hpp"
#include "lib/driver/dma.hpp"

#include <optional>
#include <string>

namespace ibdk::mlx5 {

/// Any thread may use it.
class InitSegment {
public:
    /// Waits until firmware can be given a command queue.
    explicit InitSegment(driver::Bus& bus);

    std::string firmware_version() const;
    unsigned command_slots() const noexcept { return 1U << log_slots_; }
    std::size_t command_stride() const noexcept { return std::size_t{1} << log_stride_; }

    /// Hands firmware its command queue, and waits until it is ready for commands.
    void set_command_queue(Iova queue) const;
    void ring_command(unsigned slot) const noexcept;

    /// What firmware reports of itself, if that ends all work with it.
    std::optional<std::string> fatal_error() const;
    /// Advances while firmware is alive.
    std::uint32_t health_counter() const noexcept;

private:
    /// A field of a layout that starts at `base`, in one 32-bit read.
    template <class Layout = hw::InitSegment, class Field>
    auto read(Field field, std::size_t base = 0) const noexcept;
    void wait_until_initialized() const;
    bool is_gone() const noexcept;
    std::optional<std::string> reported_error() const;

    driver::Bus& bus_;
    pci::Registers registers_;
    unsigned log_slots_ = 0;
    unsigned log_stride_ = 0;
};

}  // namespace ibdk::mlx5
