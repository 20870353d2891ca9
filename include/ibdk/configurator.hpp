// Bringing up a subnet that is too small to need a manager: one cable, or one switch.
//
// It is done once, with directed-route SMPs, as a subnet manager would do it. Nothing watches
// the subnet afterwards, and there is no subnet administrator. One thread uses all of this, and
// owns the Services it passes in. Calls wait on the adapter's clock and throw Error.
#pragma once

#include <ibdk/device.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ibdk::mad {

class Service;

/// The P_Key table for the port with this GUID. The entries after it are emptied. On Omni-Path,
/// which is configured on a cable only, 0x7fff and 0xffff are added to a table that lacks them.
using PkeyPolicy = std::function<std::vector<Pkey>(Guid port)>;

/// The same table for every port.
PkeyPolicy same_pkeys(std::vector<Pkey> table);

struct EndPort {
    Guid guid{};
    /// Its switch port's number; on a cable, 1 for the lower GUID and 2 for the other. So it is
    /// the same whichever port configures the subnet.
    Lid lid{};
};

struct SubnetReport {
    std::vector<EndPort> ports;  ///< those that were made Active
    /// Where a subnet manager was found, nothing was changed, and this is a line that says so.
    std::optional<std::string> manager;
    std::vector<std::string> warnings;  ///< one line for each port that was left out
};

/// The wait for links to train, which ends as soon as every port has one.
struct LinkWait {
    Clock::Duration timeout = std::chrono::seconds(30);
    /// Called now and then during it. What it throws ends the call.
    std::function<void()> meanwhile{};
};

/// Gives every end port that `services` can reach a LID and a P_Key table, fills the switch's
/// forwarding table, and takes the links to Active. Pass all of this process's ports, since a
/// port answers SMPs only while its Service is polled. Ports that are Active already stay so.
SubnetReport configure_subnet(std::span<Service* const> services, const PkeyPolicy& pkeys,
                              const LinkWait& wait = {});

/// The same for adapters whose ports have no Service: each gets one for the duration.
SubnetReport configure_subnet(std::span<const std::shared_ptr<Device>> devices,
                              const PkeyPolicy& pkeys, const LinkWait& wait = {});

/// Rewrites the P_Key table of any end port of a subnet that has no manager. `meanwhile` is
/// called while SMPs are under way, to keep other work going; it may poll the services.
void set_pkeys(std::span<Service* const> services, Guid port, std::span<const Pkey> table,
               const std::function<void()>& meanwhile = {});

}  // namespace ibdk::mad
