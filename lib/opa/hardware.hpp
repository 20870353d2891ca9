// What the host-side management agents of an Omni-Path port need from its driver.
#pragma once

#include <ibdk/types.hpp>

#include "lib/wire/sm_attributes.hpp"

#include <infiniband/verbs.h>

namespace ibdk::opa {

inline constexpr std::size_t pkey_table_size = 16;
inline constexpr std::size_t max_data_vls = 8;
inline constexpr std::uint8_t management_vl = 15;
inline constexpr Pkey limited_management_pkey{0x7fff};

/// Indexed by service level or service channel.
using Map = std::array<std::uint8_t, 32>;
/// Indexed by virtual lane: the data lanes, a gap, and lane 15.
template <class Value>
using PerVl = std::array<Value, management_vl + 1>;

/// How the neighbour's receive buffer is shared out, in its allocation units.
struct Credits {
    std::uint16_t overall_shared = 0;
    PerVl<std::uint16_t> dedicated{};
    PerVl<std::uint16_t> shared{};

    bool operator==(const Credits&) const noexcept = default;
};

struct ArbitrationEntry {
    std::uint8_t vl = 0;
    std::uint8_t weight = 0;

    bool operator==(const ArbitrationEntry&) const noexcept = default;
};
using Arbitration = std::array<ArbitrationEntry, 16>;

/// What a manager sets and the driver carries out. Every value has been checked for range.
struct Settings {
    std::uint32_t lid = 0;  ///< 24 bits
    std::uint8_t lmc = 0;
    std::uint64_t gid_prefix = 0xfe80'0000'0000'0000;
    std::array<Pkey, pkey_table_size> pkeys{};
    Map sl_to_sc{};
    Map sc_to_sl{};
    /// For sending. Lane 15 for any channel but 15 means that its packets are to be dropped.
    Map sc_to_vlt{};
    Map sc_to_vlnt{};            ///< the neighbour's sc_to_vlt, by which credits are returned
    PerVl<std::uint16_t> mtu{};  ///< bytes, up to 10240; 0 for a lane that is not in use
    std::uint8_t operational_vls = 0;
    Credits credits;
    Arbitration low_priority{};
    Arbitration high_priority{};
    std::uint8_t vl_high_limit = 0;
    // These four count at the next training. The bits are PortInfo's.
    std::uint16_t link_width_enabled = 0;
    std::uint16_t link_width_downgrade_enabled = 0;
    std::uint16_t link_speed_enabled = 0;
    std::uint8_t crc_modes_enabled = 0;
    bool led = false;
};

/// What never changes.
struct Identity {
    Guid guid{};  ///< of the node and of its one port
    Guid system_image_guid{};
    std::uint16_t device_id = 0;
    std::uint32_t revision = 0;
    std::uint8_t data_vls = max_data_vls;
    std::uint16_t max_mtu = 10240;
    std::uint16_t link_widths = 0xf;  ///< bit n is n + 1 lanes
    std::uint16_t link_speeds = 0x2;  ///< 1 is 12.5 Gb/s a lane, 2 is 25
    std::uint8_t crc_modes = 0x3;     ///< 1 is 14 bits, 2 is 16, 4 is 48, 8 is per lane
    std::uint8_t port_type = 1;       ///< 1 is a QSFP cage
    // This port's receive buffer, as training tells the neighbour of it.
    std::uint8_t vau = 0;
    std::uint8_t vcu = 0;
    std::uint16_t vl15_init = 0;
    std::uint16_t link_credits = 0;
};

inline constexpr wire::PhysicalState offline{9};

/// The link as it is now.
struct Link {
    wire::LinkState state = wire::LinkState::down;
    wire::PhysicalState physical_state = offline;
    std::uint16_t width = 0;  ///< this and the next four: one of Identity's bits
    std::uint16_t tx_width = 0;
    std::uint16_t rx_width = 0;
    std::uint16_t speed = 0;
    std::uint8_t crc_mode = 0;
    std::uint8_t quality = 0;  ///< 0 to 5
    Guid neighbor_guid{};
    std::uint8_t neighbor_port = 0;
    bool neighbor_is_switch = false;
    bool neighbor_normal = false;  ///< its idle message has said that it is Armed or Active
    std::uint8_t down_reason = 0;
    std::uint8_t neighbor_down_reason = 0;
};

/// Data is in flits of eight bytes, and waiting in flit times.
struct Traffic {
    std::uint64_t xmit_data = 0;
    std::uint64_t rcv_data = 0;
    std::uint64_t xmit_packets = 0;
    std::uint64_t rcv_packets = 0;
    std::uint64_t xmit_wait = 0;
    std::uint64_t rcv_fecn = 0;
    std::uint64_t rcv_becn = 0;
    std::uint64_t xmit_discards = 0;
};

/// Totals that only grow. A manager's clearing is the agents' business.
struct Counters {
    Traffic port;
    PerVl<Traffic> vls{};
    std::uint64_t multicast_xmit_packets = 0;
    std::uint64_t multicast_rcv_packets = 0;
    std::uint64_t rcv_constraint_errors = 0;
    std::uint64_t xmit_constraint_errors = 0;
    std::uint64_t rcv_remote_physical_errors = 0;
    std::uint64_t local_link_integrity_errors = 0;
    std::uint64_t rcv_errors = 0;
    std::uint64_t excessive_buffer_overruns = 0;
    std::uint64_t fm_config_errors = 0;
    std::uint64_t link_error_recovery = 0;
    std::uint64_t link_downed = 0;
    std::uint64_t uncorrectable_errors = 0;
    std::uint64_t pkey_violations = 0;
    std::uint64_t qkey_violations = 0;
};

/// Called only from inside a call of HostAgents. An Error becomes the reply's "invalid field".
class Hardware {
public:
    virtual ~Hardware() = default;

    virtual Link link() = 0;
    virtual Counters counters() = 0;
    /// Carries out what differs. If it throws, the agents keep `before`.
    virtual void apply(const Settings& before, const Settings& after) = 0;
    /// To Armed from Init, or to Active from Armed, and tells the neighbour by an idle message.
    /// The agents have checked the lanes' credits and MTUs, and the neighbour's own message.
    virtual void advance(wire::LinkState state) = 0;
    /// Takes the link down, and then trains it again or leaves it disabled.
    virtual void take_down(bool train_again) = 0;
    /// A change of LID, GID, P_Keys or manager, or a request to register again. Changes of the
    /// link's state are the driver's to report.
    virtual void raise(ibv_event_type event) = 0;
};

}  // namespace ibdk::opa
