// Writes to the registers of a UAR.
#pragma once

#include <cstddef>
#include <span>

namespace ibdk::sim::mlx5 {

struct Hca;
struct Uar;

/// Checks the write and takes note of it. The work that it asks for is done in a later step.
void write_uar(Hca& hca, Uar& uar, std::size_t offset, std::span<const std::byte> value) noexcept;

}  // namespace ibdk::sim::mlx5
