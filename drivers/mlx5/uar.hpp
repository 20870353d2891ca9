// UAR pages, and the doorbell registers in them.
#pragma once

#include <ibdk/device.hpp>

#include "drivers/mlx5/command_queue.hpp"
#include "drivers/mlx5/hw/capabilities.hpp"

#include <list>

namespace ibdk::mlx5 {

/// One page of doorbells, allocated from firmware and mapped.
class Uar {
public:
    Uar(driver::Bus& bus, CommandQueue& commands, bool try_write_combining);

    std::uint32_t index() const noexcept { return uar_.number(); }
    const pci::Registers& registers() const noexcept { return registers_; }
    bool write_combining() const noexcept { return write_combining_; }

private:
    FirmwareObject uar_;
    pci::Registers registers_;
    bool write_combining_ = false;
};

/// The register through which a send queue rings. A BlueFlame register belongs to one thread,
/// since two copies into it must not mingle.
struct DoorbellRegister {
    pci::Registers page;
    std::uint32_t uar_index;
    std::uint32_t offset;     ///< of the half to use next
    std::uint32_t half_size;  ///< 0 if the adapter has no halves
    bool blueflame;           ///< whole WQEs may be written to it
    bool write_combining;
};

/// Shares out doorbell registers by latency class. Any thread may use it.
class UarPool {
public:
    UarPool(driver::Bus& bus, CommandQueue& commands, const hw::HcaCap& cap, DoorbellMode mode);

    /// The uncached page that serves EQs, CQs and the low latency class.
    const Uar& common() const noexcept { return common_; }

    /// A handle on the register that takes plain doorbells from any thread.
    std::shared_ptr<DoorbellRegister> shared_register() const;
    /// A register for the caller alone, until it is dropped; the shared one if UARs have run out.
    std::shared_ptr<DoorbellRegister> private_register();

    bool blueflame() const noexcept { return blueflame_; }
    /// The doorbell mode and the reason for it.
    const std::string& description() const noexcept { return description_; }
    std::size_t pages() const noexcept { return pages_.size() + 1; }

private:
    void add_page(bool try_write_combining);

    driver::Bus& bus_;
    CommandQueue& commands_;
    std::uint32_t half_size_;
    DoorbellMode mode_;
    Uar common_;
    std::list<Uar> pages_;
    std::list<DoorbellRegister> free_;
    std::list<DoorbellRegister> in_use_;
    bool blueflame_ = false;
    std::string description_;
};

}  // namespace ibdk::mlx5
