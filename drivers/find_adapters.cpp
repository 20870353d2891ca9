#include "drivers/find_adapters.hpp"

#include <ibdk/device.hpp>
#include <ibdk/vfio.hpp>

#include "lib/base/fail.hpp"
#include "lib/pci/sysfs.hpp"

namespace ibdk::vfio {

std::vector<std::string> find_adapters(const std::filesystem::path& root) {
    std::vector<SysfsDevice> supported = SysfsDevice::list(root);
    std::erase_if(supported, [](const SysfsDevice& device) {
        return Device::driver_for(device.vendor_id(), device.device_id()).empty();
    });
    if (supported.empty())
        fail(std::errc::no_such_device,
             "this machine has no adapter that ibdk supports: --sim mlx5,mlx5 simulates two");

    std::vector<std::string> addresses;
    for (const SysfsDevice& device : supported) {
        if (device.driver() == driver_name)
            addresses.push_back(device.address());
    }
    if (addresses.empty())
        require_bound(supported.front());
    return addresses;
}

std::vector<std::string> find_adapters() {
    return find_adapters("/");
}

}  // namespace ibdk::vfio
