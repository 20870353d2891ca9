// A port as firmware with ib_virt describes it. Such firmware may keep the SMA from the host, so
// the driver asks by command what it would otherwise ask by SMP.
#pragma once

#include "drivers/mlx5/hca.hpp"
#include "drivers/mlx5/hw/vport.hpp"

namespace ibdk::mlx5 {

/// What a vport command's port_num takes.
std::uint8_t vport_port_num(const Hca& hca, std::uint8_t port) noexcept;

hw::VportContext query_vport(Hca& hca, std::uint8_t port);
/// `attr.max_msg_sz` is left for the caller.
PortState query_vport_state(Hca& hca, std::uint8_t port);
void modify_vport_capabilities(Hca& hca, std::uint8_t port, std::uint32_t set, std::uint32_t clear);

}  // namespace ibdk::mlx5
