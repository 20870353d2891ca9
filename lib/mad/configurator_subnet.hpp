// The cable or the switch at one local port.
#pragma once

#include <ibdk/configurator.hpp>

#include "lib/mad/configurator_smp.hpp"
#include "lib/wire/sm_attributes.hpp"

namespace ibdk::mad {

class SmallSubnet {
public:
    /// Discovers it, with Gets alone. Throws Error if it is too large and has no manager.
    SmallSubnet(Service& service, std::function<void()> progress);

    /// A line that says where its subnet manager is, if it has one.
    const std::optional<std::string>& manager() const noexcept { return manager_; }
    const std::vector<std::string>& warnings() const noexcept { return warnings_; }
    std::vector<EndPort> ports() const;

    void configure(const PkeyPolicy& pkeys);
    /// `guid` is one of ports().
    void set_pkeys(Guid guid, std::span<const Pkey> table);

private:
    /// One end of a link, or the switch's port 0.
    struct End {
        Route route;
        std::uint8_t number = 0;
        wire::NodeInfo node;
        wire::PortInfo info;
        Lid lid{};  // zero for the switch's outer ports

        Guid guid() const noexcept { return node.get(wire::NodeInfo::port_guid); }
    };

    End read_port(const Route& route, const wire::NodeInfo& node, std::uint8_t number);
    End read_arrival_port(const Route& route, const wire::NodeInfo& node);
    void explore_switch(const End& local, const wire::NodeInfo& node, const Route& route);
    void find_manager(bool more_switches);
    void write_port(const End& end, const std::function<void(wire::PortInfo&)>& change);
    void set_up_port(const End& end, const End& peer);
    void set_up_switch();
    void advance(const End& end, wire::LinkState from, wire::LinkState to);

    SmpClient smps_;
    std::string name_;
    /// The two ends of each link, side by side. The local port comes first.
    std::vector<End> ends_;
    std::optional<End> switch_;
    std::optional<std::string> manager_;
    std::vector<std::string> warnings_;
};

/// Such as "0000:3b:00.0 port 1".
std::string port_name(const Service& service);

}  // namespace ibdk::mad
