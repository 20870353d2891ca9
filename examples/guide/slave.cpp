// Lets a slave have two of a port's three partitions.
#include <ibdk/demux.hpp>
#include <ibdk/eal.hpp>
#include <ibdk/sim.hpp>

#include <array>
#include <iostream>

using namespace ibdk;
using namespace std::chrono_literals;

int main() try {
    const Eal eal;
    auto fabric = sim::Simulation::from_list("mlx4");
    fabric.configure_subnet(std::array{default_pkey, Pkey(0x8001), Pkey(0x8002)});
    const std::shared_ptr<Device> device = Device::open(fabric.open(0));

    mad::Service service(device);
    sa::Client sa(service);
    mad::Demultiplexer demux(sa);

    const std::shared_ptr<Device> slave = demux.add_slave(std::array{default_pkey, Pkey(0x8002)});
    mad::Service slave_service(slave);  // may live on another thread

    const auto poll = [&] {
        device->poll_events();
        service.poll();
        demux.poll();
        sa.poll();
        slave->poll_events();
        slave_service.poll();
    };

    const auto index = [&] { return slave->port(1).state()->pkeys.find(Pkey(0x8002)); };
    wait_until(fabric.clock(), 1s, [&] {
        poll();
        return index().has_value();
    });
    std::cout << "the slave has 0x8002 at index " << index().value() << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
