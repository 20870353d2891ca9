// The ranges of QP attributes.
#pragma once

#include <ibdk/device.hpp>

namespace ibdk {

/// Throws Error if an attribute in `mask` is out of range. `port` is the QP's present port, if
/// it has one yet.
void check_attributes(Device& device, std::uint8_t port, const ibv_qp_attr& attr, int mask);

}  // namespace ibdk
