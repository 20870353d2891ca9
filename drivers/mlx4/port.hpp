// Ports, and the relay to firmware's management agents.
#pragma once

#include "drivers/mlx4/hca.hpp"
#include "drivers/mlx4/port_tables.hpp"
#include "lib/connectx/firmware_port.hpp"

namespace ibdk::mlx4 {

class Port final : public connectx::FirmwarePort {
public:
    /// Makes the port InfiniBand. Its link stays down until QP 0 can receive.
    Port(Hca& hca, std::uint8_t number, const hw::QueryPort& limits);

    const PortTables& tables() const noexcept { return tables_; }
    void note_event(const hw::Eqe& eqe) noexcept;

    /// For the port's QP 0, as it starts receiving. The link then stays up until the adapter is
    /// closed, so that the port keeps its state when one MAD service follows another.
    void bring_up();

    /// Marks QP 0 or 1 as taken, for as long as the result is held. Throws Error if it is.
    std::shared_ptr<const void> claim(QpType type);

    void modify_capabilities(std::uint32_t set, std::uint32_t clear) override;
    MadVerdict process_mad(std::span<const std::byte> mad, std::span<std::byte> reply,
                           const WorkCompletion* arrival, std::span<const std::byte> grh,
                           std::size_t* reply_size) override;

private:
    PortState do_query() override;
    wire::Smp run_mad_ifc(const wire::Smp& mad, const WorkCompletion* arrival,
                          std::span<const std::byte> grh) override;
    void set_port(hw::SetPort settings, std::uint32_t set, std::uint32_t clear);

    Hca& hca_;
    std::size_t pkey_table_size_;
    PortTables tables_;
    std::array<std::weak_ptr<const void>, 2> special_qps_;
    std::optional<Undo> opened_;
};

}  // namespace ibdk::mlx4
