// The host memory that firmware borrows for its own tables.
#pragma once

#include "drivers/mlx5/command_queue.hpp"

#include <list>
#include <set>

namespace ibdk::mlx5 {

/// Takes every page back when it goes. Used under the bus's lock.
class FirmwarePages {
public:
    FirmwarePages(driver::Bus& bus, CommandQueue& commands) noexcept
        : bus_(bus), commands_(commands) {}
    ~FirmwarePages();
    FirmwarePages(const FirmwarePages&) = delete;
    FirmwarePages& operator=(const FirmwarePages&) = delete;

    /// Asks what firmware needs for a stage of bring-up, and lends it.
    void satisfy(hw::PageStage stage);
    /// Answers a page request event: lends `count` pages, or if it is negative takes them back.
    void serve(std::uint16_t function_id, std::int32_t count);

    std::size_t lent() const noexcept { return lent_.size(); }

private:
    void give(std::uint16_t function_id, std::size_t count);
    std::size_t take(std::uint16_t function_id, std::size_t count);

    driver::Bus& bus_;
    CommandQueue& commands_;
    std::list<driver::DmaBuffer> chunks_;
    std::vector<Iova> spare_;
    std::set<Iova> lent_;
};

}  // namespace ibdk::mlx5
