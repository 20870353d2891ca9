// DPDK's environment: memory and lcores.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace ibdk {

struct EalOptions {
    /// The user's own EAL options. Those that are missing are chosen from the fields below.
    std::vector<std::string> arguments;
    /// Use hugepages if enough are free.
    bool hugepages = true;
    /// Memory to set aside without hugepages. Pages that are never touched cost nothing.
    std::size_t memory_mib = 512;
    bool pin_threads = true;
    bool telemetry = true;
};

/// Starts the EAL, which is possible once in a process. Make it first and destroy it last.
class Eal {
public:
    explicit Eal(const EalOptions& options = {});
    ~Eal();
    Eal(const Eal&) = delete;
    Eal& operator=(const Eal&) = delete;
};

}  // namespace ibdk
