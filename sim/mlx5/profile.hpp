// The kinds of mlx5 adapter that can be modelled. Each sends a driver down another path.
#pragma once

#include <ibdk/clock.hpp>

#include "sim/topology/link_rate.hpp"

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ibdk::sim::mlx5 {

/// The defaults describe a ConnectX-5.
struct Profile {
    struct Version {
        std::uint16_t major = 0;
        std::uint16_t minor = 0;
        std::uint16_t subminor = 0;
    };

    std::string_view name;

    std::uint16_t device_id = 0x1017;
    Version firmware{16, 23, 1020};
    std::string_view board_id = "MT_0000000008";
    std::uint8_t ports = 1;
    LinkSpeed speed = LinkSpeed::edr;
    bool ethernet = false;

    /// The highest interface step. Step 0 refuses QUERY_ISSI, and has CREATE_SRQ where step 1 has
    /// RMPs and XRC SRQs.
    unsigned issi = 1;
    /// Version 1 puts the queue's user_index in each CQE, version 0 the SRQ's number.
    unsigned cqe_version = 1;
    bool set_deth_sqpn = true;
    /// Whether the old value of an atomic can be returned in host order, not only big-endian.
    bool host_order_atomics = true;
    /// Ports are described by the vport commands, and counted by vport counters. Firmware
    /// answers performance MADs itself.
    bool ib_virt = false;
    /// Without it QP0 carries nothing, and firmware answers SMPs itself.
    bool has_smi = true;

    /// How long the `initializing` bit stays set after a reset, and after the command queue's
    /// address has been written.
    Clock::Duration start_time{};
    Clock::Duration command_time{};

    unsigned boot_pages = 6;
    unsigned init_pages = 200;
    /// Firmware asks for pages as QPs are created, makes CREATE_QP wait for them, and offers them
    /// back as QPs are destroyed.
    bool late_pages = false;
};

std::span<const Profile> profiles() noexcept;
/// An empty name gives the default.
const Profile& find_profile(std::string_view name) noexcept;

}  // namespace ibdk::sim::mlx5
