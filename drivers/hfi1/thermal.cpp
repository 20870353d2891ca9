// The sequence is that of Linux's chip.c:thermal_init().
#include "drivers/hfi1/thermal.hpp"

#include "drivers/hfi1/hw/cce.hpp"
#include "drivers/hfi1/sbus.hpp"

namespace ibdk::hfi1 {

using namespace std::chrono_literals;

void start_thermal_sensor(const Chip& chip) {
    const Sbus sbus(chip);
    if ((chip.read<hw::AsicCfgScratch>().bits() & hw::resource::thermal_initialized) != 0)
        return;
    chip.write(hw::AsicCfgThermPollEn());
    chip.delay(100ms);
    sbus.leave_fast_mode();
    sbus.request(hw::sbus::thermal, 0, 0, hw::SbusCommand::reset);
    sbus.execute();
    // Into reset, the clock's divider, temperature mode, and out of reset.
    for (const auto& [address, value] : {std::pair{0, 1}, {1, 0x32}, {3, 1}, {0, 2}}) {
        sbus.request(hw::sbus::thermal, address, value);
        sbus.execute();
    }
    chip.delay(22ms);  // the first conversion
    chip.write(hw::AsicCfgThermPollEn::of(1));
    chip.change_resources(0, hw::resource::thermal_initialized, 0);
}

bool is_overheated(const Chip& chip) noexcept {
    constexpr unsigned source = hw::source::critical_temperature;
    return (chip.read<hw::CceIntStatus>(source / 64).bits() >> source % 64 & 1) != 0;
}

}  // namespace ibdk::hfi1
