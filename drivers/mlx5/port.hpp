// Ports, and the relay to firmware's management agents.
#pragma once

#include "drivers/mlx5/hca.hpp"
#include "drivers/mlx5/hw/eqe.hpp"
#include "lib/connectx/firmware_port.hpp"

namespace ibdk::mlx5 {

class Port final : public connectx::FirmwarePort {
public:
    Port(Hca& hca, std::uint8_t number);

    /// Whether the host may own QP 0 and speak to the SMA.
    bool has_smi() const noexcept { return has_smi_; }
    /// The node's GUID and its system image's.
    std::pair<Guid, Guid> query_node_guids();

    void note_change(hw::PortChange change) noexcept;

    void modify_capabilities(std::uint32_t set, std::uint32_t clear) override;
    MadVerdict process_mad(std::span<const std::byte> mad, std::span<std::byte> reply,
                           const WorkCompletion* arrival, std::span<const std::byte> grh,
                           std::size_t* reply_size) override;

private:
    PortState do_query() override;
    wire::Smp run_mad_ifc(const wire::Smp& mad, const WorkCompletion* arrival,
                          std::span<const std::byte> grh) override;

    Hca& hca_;
    bool is_virtual_;
    bool has_smi_;
};

}  // namespace ibdk::mlx5
