#include "lib/umad/dropin/inventory.hpp"

#include "lib/umad/dropin/entry.hpp"
#include "lib/wire/link_rate.hpp"

#include <infiniband/umad.h>

#include <infiniband/verbs.h>

namespace ibdk::umad {
namespace {

/// Higher is better.
int fitness(const PortRecord& port) noexcept {
    constexpr std::uint8_t phys_disabled = 3;
    constexpr std::uint8_t phys_link_up = 5;
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET || port.phys_state == phys_disabled)
        return 0;
    if (port.state == IBV_PORT_ACTIVE)
        return 3;
    return port.phys_state == phys_link_up ? 2 : 1;
}

}  // namespace

Inventory Inventory::fetch() {
    try {
        return {};
    } catch (const Error& error) {
        warn(error.what());
        throw Error(std::errc::no_such_device, error.what());
    }
}

PortAddress Inventory::choose(const char* name, int port, bool needs_smi) const {
    PortAddress best;
    int best_fitness = -1;
    for (std::uint32_t index = 0; index < adapters_.size(); ++index) {
        const AdapterDescription& adapter = adapters_[index];
        if (name != nullptr && std::strcmp(name, adapter.name.data()) != 0)
            continue;
        for (std::uint32_t number = 1; number <= adapter.ports.size(); ++number) {
            const PortDescription& candidate = adapter.ports[number - 1];
            if ((port != UMAD_ANY_PORT && std::cmp_not_equal(port, number)) ||
                (needs_smi && !has_smi(candidate)) || fitness(candidate) <= best_fitness)
                continue;
            best = {index, number};
            best_fitness = fitness(candidate);
        }
    }
    if (best_fitness < 0)
        throw Error(std::errc::no_such_device, "no such adapter or port");
    return best;
}

bool has_smi(const PortRecord& port) noexcept {
    constexpr std::uint32_t is_sm_disabled = 1U << 10;
    return (port.capability_mask & is_sm_disabled) == 0;
}

unsigned link_rate(const PortRecord& port) noexcept {
    return wire::speed_of(port.active_speed).lane_rate * wire::lanes_of(port.active_width);
}

std::string describe_rate(const PortRecord& port) {
    const unsigned rate = link_rate(port);
    return std::to_string(rate / 10) + (rate % 10 != 0 ? ".5" : "") + " Gb/sec (" +
           std::to_string(wire::lanes_of(port.active_width)) + "X " +
           wire::speed_of(port.active_speed).name + ")\n";
}

}  // namespace ibdk::umad
