// Ports, and the relay to firmware's management agents.
#pragma once

#include "drivers/mlx5/hca.hpp"
#include "lib/wire/mad.hpp"

namespace ibdk::mlx5 {

class Port final : public ibdk::Port {
public:
    Port(Hca& hca, std::uint8_t number);

    /// Whether the host may own QP 0 and speak to the SMA.
    bool has_smi() const noexcept { return has_smi_; }
    /// The node's GUID and its system image's.
    std::pair<Guid, Guid> query_node_guids();

    /// Whether a Set of PortInfo has been relayed since the last call. Firmware raises no event
    /// for some of what that changes: Armed, and the manager's address.
    bool take_stale() noexcept { return stale_.exchange(false); }

    void modify_capabilities(std::uint32_t set, std::uint32_t clear) override;
    MadVerdict process_mad(std::span<const std::byte> mad, std::span<std::byte> reply,
                           const WorkCompletion* arrival, std::span<const std::byte> grh) override;

private:
    PortState do_query() override;
    bool is_for_firmware(const wire::MadHeader& header) const noexcept;

    Hca& hca_;
    bool is_virtual_;
    bool has_smi_;
    std::atomic<bool> stale_ = false;
};

}  // namespace ibdk::mlx5
