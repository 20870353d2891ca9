#pragma once

#include "sim/chip_type.hpp"

namespace ibdk::sim::hfi1 {

extern const ChipType chip_type;

}  // namespace ibdk::sim::hfi1
