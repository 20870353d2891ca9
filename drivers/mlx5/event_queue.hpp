// A polled event queue.
#pragma once

#include "drivers/mlx5/hw/eqe.hpp"
#include "drivers/mlx5/uar.hpp"

namespace ibdk::mlx5 {

/// It is never armed, so it raises no interrupt. Used under the bus's lock.
class EventQueue {
public:
    EventQueue(driver::Bus& bus, CommandQueue& commands, const Uar& uar, unsigned log_size,
               std::span<const hw::EventType> types);

    std::uint32_t number() const noexcept { return eq_.number(); }
    /// Takes the next entry, and frees its place.
    std::optional<hw::Eqe> poll() noexcept;

private:
    const Uar& uar_;
    std::uint32_t size_;
    std::uint32_t consumer_index_ = 0;
    driver::DmaBuffer ring_;
    FirmwareObject eq_;
};

}  // namespace ibdk::mlx5
