// The platform configuration of the model's boards. The values are made up, but plausible.
#pragma once

#include "sim/hfi1/profile.hpp"

#include <vector>

namespace ibdk::sim::hfi1 {

/// In dB: what the board loses at each end of the channel.
inline constexpr unsigned local_attenuation = 3;
inline constexpr unsigned remote_attenuation = 4;

/// What the EPROM holds from address 0. The rest is erased.
std::vector<std::byte> eprom_image(Platform platform);
/// What the BIOS leaves in AsicCfgScratch on an integrated adapter.
std::array<std::uint64_t, 4> bios_scratch() noexcept;

}  // namespace ibdk::sim::hfi1
