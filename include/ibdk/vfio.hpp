// Real adapters, through Linux's vfio-pci. Any thread may call these.
#pragma once

#include <ibdk/pci.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ibdk::vfio {

/// Turns "3b:00.0" or "0000:3B:00.0" into "0000:3b:00.0". Throws Error if it is no PCI address.
std::string canonical_address(std::string_view address);

/// The addresses, in order, of the functions that are bound to vfio-pci and that ibdk has a
/// driver for. If there is none, throws an Error that says why and what to do.
std::vector<std::string> find_adapters();

/// Takes the function at `address` for this process, until the result is destroyed or the
/// process ends; the kernel then stops and resets it. The EAL must be running. Throws an Error
/// that says what to do if the device is unknown, not bound to vfio-pci, or in use, or if VFIO is
/// missing or forbidden.
std::unique_ptr<pci::Function> open(std::string_view address);

}  // namespace ibdk::vfio
