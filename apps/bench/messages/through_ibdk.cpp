// ibdk-message-cost: what a message costs through ibdk's public API.
#include "apps/bench/messages/ibdk_path.hpp"
#include "apps/common/adapters.hpp"

namespace ibdk::bench {
namespace {

constexpr const char* program = "ibdk-message-cost";

int run(int argc, const char* const* argv) {
    Workload workload;
    QueueOptions queues;
    app::AdapterOptions options;
    app::CommandLine line(program, "Time sends from the first adapter to the last; print JSON.",
                          "ibdk-guest --sim mlx5 --driver vfio --icount -- "
                          "ibdk-message-cost --configure-subnet");
    workload.add_to(line);
    queues.add_to(line);
    options.add_to(line);
    line.parse(argc, argv);
    workload.settle();
    queues.check(workload);

    app::Adapters adapters(options);
    Models models;
    if (adapters.simulation() != nullptr)
        models.work = [&adapters] { adapters.step(); };
    const std::string json = measure_ibdk(*adapters.devices().front(), *adapters.devices().back(),
                                          workload, queues, models);
    adapters.close();
    fmt::print("{}\n", json);
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::program,
                                  [&] { return ibdk::bench::run(argc, argv); });
}
