// Hands packets to a simulated fabric as if host 0 had sent them.
#pragma once

#include <ibdk/sim.hpp>

#include "lib/wire/packet.hpp"
#include "tests/fuzz/target.hpp"

#include <array>

namespace ibdk::fuzz {

inline constexpr std::array chips{"mlx5", "mlx4", "hfi1"};

void start_eal();

/// The opcode's other headers are zero.
Bytes make_packet(const wire::Route& route, const wire::BaseHeader& base,
                  std::span<const std::byte> payload);
/// A MAD on QP 0 or QP 1, as its class says.
Bytes make_mad_packet(wire::Route route, Pkey pkey, std::span<const std::byte> mad);

/// Any bytes from an LRH through a VCRC. The fabric adds the CRCs; an Omni-Path cable carries
/// them as a 9B packet, or else as a 16B packet, which has no room for a VCRC.
void inject(sim::Simulation& simulation, std::span<const std::byte> packet, bool is_16b = false);

void require_no_violation(sim::Simulation& simulation);

}  // namespace ibdk::fuzz
