// Shows the error that a program gets when firmware hangs during bring-up.
#include <ibdk/device.hpp>
#include <ibdk/eal.hpp>
#include <ibdk/sim.hpp>

#include <iostream>

using namespace ibdk;

int main() try {
    const Eal eal;
    auto simulation = sim::Simulation::from_list("mlx5");
    auto function = simulation.open(0);
    simulation.break_adapter(0, sim::Breakdown::hang, 12);  // in the twelfth command from now
    Device::open(std::move(function));                      // throws, after 60 simulated seconds
    return 1;
} catch (const std::exception& error) {
    std::cout << error.what() << '\n';
}
