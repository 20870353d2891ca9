// The EPROM of a discrete adapter.
#pragma once

#include "drivers/hfi1/chip.hpp"

#include <vector>

namespace ibdk::hfi1 {

/// The platform configuration file that it holds, unchecked. Empty if it lists none.
std::vector<std::byte> read_eprom_platform_file(const Chip& chip);

}  // namespace ibdk::hfi1
