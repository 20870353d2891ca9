// ibdk-driver-time: what a message costs on this processor, with none of the model's work.
#include <ibdk/configurator.hpp>
#include <ibdk/eal.hpp>
#include <ibdk/sim.hpp>

#include "apps/bench/messages/ibdk_path.hpp"
#include "apps/bench/messages/posted_writes.hpp"

namespace ibdk::bench {
namespace {

constexpr const char* program = "ibdk-driver-time";

int run(int argc, const char* const* argv) {
    Workload workload;
    QueueOptions queues;
    EalOptions eal_options{.telemetry = false};
    std::string chip = "mlx5";
    app::CommandLine line(program,
                          "Time a driver's sends to its own port, with the clock stopped while the "
                          "model works; print JSON.",
                          "ibdk-driver-time --chip mlx4 --window 256\n"
                          "ibdk-driver-time --force-max-simd-bitwidth=64 -- --window 256");
    line.eal_arguments(eal_options.arguments);
    line.choice("--chip", chip, {{"mlx5", "mlx5"}, {"mlx4", "mlx4"}}, "The model (mlx5)");
    workload.add_to(line);
    queues.add_to(line);
    line.parse(argc, argv);
    workload.settle();
    queues.check(workload);

    const Eal eal(eal_options);
    sim::Simulation simulation = sim::Simulation::from_list(chip, {.time = sim::Time::real});
    auto function = std::make_unique<PostedWrites>(simulation.open(simulation.hosts().front()));
    PostedWrites& bus = *function;
    const std::shared_ptr<Device> device = Device::open(std::move(function));
    // An mlx4 port has no link until its QP 0 has been set up.
    mad::configure_subnet({&device, 1}, mad::same_pkeys({default_pkey}));

    const std::string json =
        measure_ibdk(*device, *device, workload, queues,
                     {.hold_doorbells = [&bus](bool holding) { bus.hold(holding); },
                      .work =
                          [&] {
                              bus.deliver();
                              while (simulation.step()) {
                              }
                          }});
    if (simulation.violation_count() != 0)
        throw std::runtime_error(simulation.take_violations().front());
    fmt::print("{}\n", json);
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::program,
                                  [&] { return ibdk::bench::run(argc, argv); });
}
