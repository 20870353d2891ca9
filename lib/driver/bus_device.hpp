// A Device that lives on a Bus.
#pragma once

#include <ibdk/device.hpp>

#include "lib/driver/bus.hpp"

#include <linux/pci_regs.h>

namespace ibdk::driver {

/// Turns the loss of the adapter, however it is noticed, into one IBV_EVENT_DEVICE_FATAL.
class BusDevice : public Device {
public:
    Clock& clock() const noexcept override { return bus().clock(); }

protected:
    /// The part of DeviceInfo that PCI tells.
    DeviceInfo identity() const {
        pci::Function& function = bus().function();
        return {.name = bus().name(),
                .vendor_id = function.vendor_id(),
                .device_id = function.device_id(),
                .revision = static_cast<std::uint8_t>(function.read_config(PCI_REVISION_ID, 1)),
                .numa_node = bus().numa_node()};
    }

private:
    virtual Bus& bus() const noexcept = 0;
    virtual void collect_events(std::vector<Event>& events) = 0;

    std::vector<Event> do_poll_events() final {
        std::vector<Event> events;
        // Without its ports' state or its pages, nothing that the adapter does can be trusted.
        if (!bus().abandoned())
            bus().undo_or_abandon([&] { collect_events(events); });
        if (bus().abandoned() && !fatal_reported_.exchange(true))
            events.push_back({IBV_EVENT_DEVICE_FATAL, 0});
        return events;
    }

    std::atomic<bool> fatal_reported_ = false;
};

}  // namespace ibdk::driver
