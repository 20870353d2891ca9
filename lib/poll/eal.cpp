#include <ibdk/eal.hpp>

#include "lib/base/fail.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <sched.h>

namespace ibdk {

Eal::Eal(const EalOptions& options) {
    std::vector<std::string> words{"ibdk",
                                   "--no-pci",
                                   "--iova-mode=va",
                                   "--no-huge",
                                   "--no-shconf",
                                   "--log-level=lib.*:error",
                                   "-m",
                                   std::to_string(options.memory_mib)};
    if (!options.telemetry)
        words.emplace_back("--no-telemetry");
    words.insert(words.end(), options.arguments.begin(), options.arguments.end());
    std::vector<char*> argv;
    argv.reserve(words.size());
    for (std::string& word : words)
        argv.push_back(word.data());

    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (rte_eal_init(static_cast<int>(argv.size()), argv.data()) < 0)
        fail(std::errc::io_error, "cannot start DPDK's EAL: {}", rte_strerror(rte_errno));
    if (!options.pin_threads)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

Eal::~Eal() {
    rte_eal_cleanup();
}

}  // namespace ibdk
