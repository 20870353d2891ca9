// What a family of chip models gives the simulation.
#pragma once

#include "sim/topology/link_rate.hpp"

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ibdk::sim {

class AdapterNode;
class Chip;
class ViolationLog;

/// The node that is made for a chip of a list. A topology's nodes are as its file says, so a
/// chip takes its GUIDs and its number of ports from the node that it is given.
struct AdapterTraits {
    std::uint32_t vendor_id = 0x0002c9;  ///< the OUI in NodeInfo
    std::uint16_t device_id = 0;
    std::uint8_t port_count = 1;
    LinkRate rate;
    bool cabled = true;  ///< false if the ports are not InfiniBand
    bool omni_path = false;
};

/// The references outlive the chip, which attaches itself to `node` and detaches when destroyed.
struct ChipContext {
    std::string name;
    AdapterNode& node;
    ViolationLog& violations;
    /// Takes a line for each firmware command. Empty if nobody listens.
    std::function<void(std::string_view line)> trace;
};

/// An empty `profile` is the family's default; any other is one of `profiles()`.
struct ChipType {
    std::string_view name;
    std::vector<std::string> (*profiles)();
    AdapterTraits (*traits)(std::string_view profile);
    std::unique_ptr<Chip> (*make)(std::string_view profile, const ChipContext& context);
};

/// A family and one of its profiles.
struct ChipChoice {
    const ChipType* type = nullptr;
    std::string profile;
};

/// Reads "CHIP" or "CHIP:PROFILE"; an empty name is the default chip. Throws Error.
ChipChoice choose_chip(std::string_view name);
std::vector<std::string> chip_names();

/// For ChipType::profiles.
template <class Profile>
std::vector<std::string> names_of(std::span<const Profile> profiles) {
    std::vector<std::string> names;
    names.reserve(profiles.size());
    for (const Profile& profile : profiles)
        names.emplace_back(profile.name);
    return names;
}

}  // namespace ibdk::sim
