// Fitting the SerDes, and an active cable, to the channel between them.
#pragma once

#include "drivers/hfi1/dc8051.hpp"
#include "drivers/hfi1/platform.hpp"

namespace ibdk::hfi1 {

/// Call it offline, before each training. Throws Error, with the reason, if the port or its cable
/// cannot carry a link.
void tune_link(const Chip& chip, Dc8051& dc8051, const Platform& platform);

}  // namespace ibdk::hfi1
