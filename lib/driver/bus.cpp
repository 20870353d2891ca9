#include "lib/driver/bus.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"

namespace ibdk::driver {

void Bus::stop_dma() noexcept {
    try {
        const auto held = lock();
        function_->set_bus_master(false);
    } catch (const std::exception& error) {
        log(LogLevel::error, "{}: cannot turn bus mastering off: {}", name_, error.what());
    }
}

void Bus::abandon(std::string_view reason) noexcept {
    const auto held = lock();
    if (abandoned_)
        return;
    reason.copy(reason_.data(), reason_.size() - 1);
    abandoned_ = true;
    log(LogLevel::error, "{}: stopping the adapter: {}", name_, reason);
    stop_dma();
}

void Bus::check_alive(std::string_view operation) const {
    if (abandoned_)
        fail(std::errc::io_error, "{}: {} failed: {}", name_, operation, reason_.data());
}

}  // namespace ibdk::driver
