// Completing the user's EAL options to a set that works.
#pragma once

#include <ibdk/eal.hpp>

namespace ibdk {

/// What the choice depends on.
struct Machine {
    std::size_t free_hugepage_mib = 0;
    std::vector<unsigned> cpus;  ///< on which this process may run

    static Machine probe();
};

struct EalPlan {
    std::vector<std::string> arguments;
    std::string memory_report;
};

/// Throws Error if the options ask for what `machine` lacks.
EalPlan plan_eal(const EalOptions& options, const Machine& machine);

}  // namespace ibdk
