#include "lib/driver/bus.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"

#include <linux/pci_regs.h>

namespace ibdk::driver {

void Bus::stop_dma() noexcept {
    try {
        const auto held = lock();
        function_->set_bus_master(false);
        // The answer to a read cannot overtake the writes that the device has already sent.
        function_->read_config(PCI_COMMAND, 2);
    } catch (const std::exception& error) {
        log(LogLevel::error, "{}: cannot turn bus mastering off: {}", name_, error.what());
    }
}

void Bus::abandon(std::string_view reason) noexcept {
    const auto held = lock();
    if (abandoned_)
        return;
    // Most reasons are the messages of errors, which start with the name.
    if (reason.starts_with(name_) && reason.substr(name_.size()).starts_with(": "))
        reason.remove_prefix(name_.size() + 2);
    reason.copy(reason_.data(), reason_.size() - 1);
    abandoned_ = true;
    log(LogLevel::error, "{}: stopping the adapter: {}", name_, reason);
    if (on_abandon_)
        on_abandon_();
    stop_dma();
    stopped_ = true;
}

void Bus::on_abandon(std::function<void()> action) noexcept {
    const auto held = lock();
    on_abandon_ = std::move(action);
}

void Bus::check_alive(std::string_view operation) const {
    if (abandoned_)
        fail(std::errc::io_error, "{}: {} failed: {}", name_, operation, reason_.data());
}

}  // namespace ibdk::driver
