#pragma once

#include "sim/chip_type.hpp"

namespace ibdk::sim::mlx4 {

extern const ChipType chip_type;

}  // namespace ibdk::sim::mlx4
