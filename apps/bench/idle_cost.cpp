// What one fruitless turn of verbs-message-cost's loop costs: an empty poll and a yield.
#include "apps/common/command_line.hpp"

#include <infiniband/verbs.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <memory>

namespace ibdk::bench {
namespace {

constexpr const char* idle_cost_name = "verbs-idle-cost";

template <class Object, class Destroy>
std::shared_ptr<Object> must_have(Object* object, Destroy destroy, const char* what) {
    if (object == nullptr)
        throw std::runtime_error(fmt::format("libibverbs gave no {}", what));
    return {object, destroy};
}

int time_idle_turns(int argc, const char* const* argv) {
    app::CommandLine line(idle_cost_name,
                          "Time an empty ibv_poll_cq() on the first device, with a sched_yield(); "
                          "print JSON.",
                          idle_cost_name);
    line.parse(argc, argv);

    const auto list = must_have(ibv_get_device_list(nullptr), ibv_free_device_list, "device list");
    const auto context =
        must_have(*list != nullptr ? ibv_open_device(*list) : nullptr, ibv_close_device, "device");
    const auto cq =
        must_have(ibv_create_cq(context.get(), 32, nullptr, nullptr, 0), ibv_destroy_cq, "CQ");

    // The median leaves out the samples that the kernel's background work falls in.
    constexpr int turns = 256;
    std::vector<double> samples(9);
    for (double& ns : samples) {
        const auto start = std::chrono::steady_clock::now();
        for (int turn = 0; turn < turns; ++turn) {
            if (ibv_wc completion; ibv_poll_cq(cq.get(), 1, &completion) != 0)
                throw std::runtime_error("a CQ without a QP was not empty");
            sched_yield();
        }
        const std::chrono::duration<double, std::nano> all =
            std::chrono::steady_clock::now() - start;
        ns = all.count() / turns;
    }
    std::ranges::sort(samples);
    fmt::print("{{\"ns_per_turn\": {}}}\n", samples[samples.size() / 2]);
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::idle_cost_name,
                                  [&] { return ibdk::bench::time_idle_turns(argc, argv); });
}
