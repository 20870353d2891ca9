// The guest's interrupt controller and IOMMU, reached through QEMU's qtest protocol.
#pragma once

#include "sim/qemu/channel.hpp"

#include <cstdint>
#include <deque>
#include <optional>

namespace ibdk::sim::qemu {

/// Requests are answered in order, and never while a register access awaits our reply, so
/// nothing here waits.
class Chipset {
public:
    explicit Chipset(FileDescriptor qtest) noexcept : channel_(std::move(qtest)) {}

    pollfd interest() const noexcept { return channel_.interest(); }
    /// Takes QEMU's answers. Throws Error if it refused a request.
    void serve();

    /// The proxy device has no MSI-X, so the message goes as a write to guest memory.
    void send_msi(std::uint64_t address, std::uint32_t data);

    /// Asks where the IOMMU's tables are, unless that has been done. Linux sets it up only once.
    void read_iommu();
    /// No DMA can be translated before the answer has come.
    bool knows_iommu() const noexcept { return root_table_.has_value(); }
    /// Nothing while translation is off.
    std::optional<std::uint64_t> root_table() const noexcept;

private:
    enum class Request : std::uint8_t { msi, global_status, root_table };

    void take_answer(std::string_view line);

    Channel channel_;
    std::deque<Request> unanswered_;
    bool asked_for_iommu_ = false;
    std::uint64_t global_status_ = 0;
    std::optional<std::uint64_t> root_table_;
};

}  // namespace ibdk::sim::qemu
