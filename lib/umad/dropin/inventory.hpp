// The adapters that a client sees, and libibumad's rules for choosing among them.
#pragma once

#include "lib/umad/client/connection.hpp"

namespace ibdk::umad {

/// A snapshot, for one call. Failures throw Error.
class Inventory {
public:
    /// Says on standard error why the server cannot be used: the tools would only report that
    /// there is no adapter.
    static Inventory fetch();

    const std::vector<AdapterDescription>& adapters() const noexcept { return adapters_; }
    const AdapterDescription& adapter(PortAddress address) const {
        return adapters_.at(address.adapter);
    }
    const PortDescription& port(PortAddress address) const {
        return adapter(address).ports.at(address.port - 1);
    }

    /// What a null name or port 0 leave open is the first port that is active, else the first
    /// whose link is up, else the first that is not disabled.
    PortAddress choose(const char* name, int port, bool needs_smi = false) const;

    Connection& connection() noexcept { return connection_; }

private:
    Inventory() : adapters_(connection_.describe()) {}

    Connection connection_;
    std::vector<AdapterDescription> adapters_;
};

bool has_smi(const PortRecord& port) noexcept;
/// In tenths of a Gb/s, as Linux reckons it.
unsigned link_rate(const PortRecord& port) noexcept;
/// What Linux shows in the port's "rate" file, such as "40 Gb/sec (4X QDR)".
std::string describe_rate(const PortRecord& port);

}  // namespace ibdk::umad
