// Which registers a chip has, and which of them the host may write.
#pragma once

#include "sim/hfi1/profile.hpp"

namespace ibdk::sim::hfi1 {

/// Exact for contexts, engines and RcvArray. Of the other blocks, Linux shows only the extent.
bool csr_exists(const Profile& profile, std::uint32_t offset) noexcept;
bool csr_is_read_only(std::uint32_t offset) noexcept;

}  // namespace ibdk::sim::hfi1
