// The subnet and performance management agents of an Omni-Path port, which has no firmware to run
// them. They behave as those of Linux's hfi1 (mad.c) do.
#pragma once

#include <ibdk/clock.hpp>
#include <ibdk/port.hpp>

#include "lib/opa/hardware.hpp"

namespace ibdk::opa {

/// All that a driver needs to implement Port. It has no lock: call it under the driver's own.
class HostAgents {
public:
    /// Calls nothing yet. The driver starts from settings(), and is told of each change.
    HostAgents(Hardware& hardware, const Identity& identity, Clock& clock);
    ~HostAgents();
    HostAgents(const HostAgents&) = delete;
    HostAgents& operator=(const HostAgents&) = delete;

    const Settings& settings() const noexcept;

    /// For Port::process_mad(). `arrival->pkey` must be the packet's own key, on QP 0 too.
    MadVerdict process(std::span<const std::byte> mad, std::span<std::byte> reply,
                       const WorkCompletion* arrival, std::size_t* reply_size);
    /// For Port::do_query(). `attr.max_msg_sz` is left for the driver.
    PortState port_state();
    void modify_capabilities(std::uint32_t set, std::uint32_t clear) noexcept;
    void set_node_description(std::string_view text);

    /// Training has ended. Where the neighbour allows management, as any other adapter does,
    /// entry 2 becomes 0xffff. Lane 15 gets the credits that the neighbour offered.
    void link_up(bool management_allowed, std::uint16_t vl15_credits);
    /// Takes back that key and all credits.
    void link_down();

private:
    struct State;

    std::unique_ptr<State> state_;
};

}  // namespace ibdk::opa
