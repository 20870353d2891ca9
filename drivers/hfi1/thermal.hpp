// The chip's thermal sensor.
#pragma once

#include "drivers/hfi1/chip.hpp"

namespace ibdk::hfi1 {

/// Starts it, unless the chip's other HFI has.
void start_thermal_sensor(const Chip& chip);
/// Whether the chip has reached its critical temperature.
bool is_overheated(const Chip& chip) noexcept;

}  // namespace ibdk::hfi1
