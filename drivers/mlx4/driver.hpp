// The mlx4 driver, as the driver table sees it.
#pragma once

#include <ibdk/device.hpp>

namespace ibdk::mlx4 {

/// The adapter's name, or an empty string if the id is not one of this driver's.
std::string_view product_name(std::uint16_t vendor_id, std::uint16_t device_id) noexcept;

std::shared_ptr<ibdk::Device> open(std::unique_ptr<pci::Function> function,
                                   const DeviceOptions& options);

}  // namespace ibdk::mlx4
