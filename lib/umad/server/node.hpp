// The adapters that one group of clients sees.
#pragma once

#include <ibdk/mad.hpp>

#include "lib/umad/server/issm.hpp"

#include <memory>
#include <string>
#include <vector>

namespace ibdk::umad {

struct ServedPort {
    ServedPort(std::string name, const std::shared_ptr<Device>& device, unsigned number,
               const mad::ServiceConfig& config);

    /// How many more sends a client may add that has `outstanding` under way. Every client gets a
    /// few, and all of them together only part of the rest, so none can starve another.
    std::size_t room(std::size_t outstanding) const noexcept;

    std::string name;  ///< such as "mlx5_0/1"
    mad::Service service;
    std::size_t max_transactions;
    unsigned busy_rounds = 0;  ///< PortPoller's
    /// Set while a client has the port's issm path but has not opened it. They are then polled
    /// before MADs are sent, as a manager's first look at its own port must show IsSM.
    IssmFiles* awaited_issm = nullptr;
};

/// A machine with real adapters, or one host of a simulated fabric. The server's thread uses it;
/// calls throw Error.
class Node {
public:
    Node(std::uint32_t id, std::string name, std::vector<std::shared_ptr<Device>> devices,
         const mad::ServiceConfig& config);

    std::uint32_t id() const noexcept { return id_; }
    const std::string& name() const noexcept { return name_; }

    /// Adapters count from 0 and ports from 1.
    ServedPort& port(std::uint32_t adapter, std::uint32_t number);
    const std::vector<std::unique_ptr<ServedPort>>& ports() const noexcept { return ports_; }

    /// The answer to Operation::describe.
    std::string describe();
    std::size_t poll_events();
    /// Whether MADs are still on their way out.
    bool sending() const noexcept;

private:
    struct Adapter {
        std::string name;
        std::shared_ptr<Device> device;
    };

    std::uint32_t id_;
    std::string name_;
    std::vector<Adapter> adapters_;
    std::vector<std::unique_ptr<ServedPort>> ports_;  // those in InfiniBand mode
};

}  // namespace ibdk::umad
