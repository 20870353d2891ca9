// Describes the adapter at the PCI address given, or else a simulated one.
#include <ibdk/device.hpp>
#include <ibdk/eal.hpp>
#include <ibdk/sim.hpp>
#include <ibdk/vfio.hpp>

#include <iostream>

using namespace ibdk;

int main(int argc, char** argv) try {
    const Eal eal;
    const std::shared_ptr<Device> device =
        Device::open(argc > 1 ? vfio::open(argv[1]) : sim::Simulation::from_list("mlx4").open(0));

    std::cout << device->info().product << '\n';
    for (unsigned number = 1; number <= device->info().port_count; ++number) {
        const std::shared_ptr<const PortState> port = device->port(number).state();
        std::cout << "port " << number << ": " << to_string(port->attr.state) << ", room for "
                  << port->pkeys.entries().size() << " P_Keys\n";
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
