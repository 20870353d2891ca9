// How large rings and their WQEs must be, and what they then hold.
#pragma once

#include <ibdk/queues.hpp>

#include "drivers/mlx5/hw/capabilities.hpp"

namespace ibdk::mlx5 {

struct SendGeometry {
    std::uint32_t blocks = 0;  ///< a power of two, or 0 for no ring
    std::uint32_t max_wr = 0;
    std::uint32_t max_sge = 0;
    std::uint32_t max_inline_data = 0;

    std::size_t bytes() const noexcept;
};

struct ReceiveGeometry {
    std::uint32_t entries = 0;  ///< a power of two, or 0 for no ring
    std::uint32_t stride = 0;
    std::uint32_t header_size = 0;  ///< what precedes the scatter list in each WQE
    std::uint32_t max_sge = 0;

    std::size_t bytes() const noexcept { return std::size_t{entries} * stride; }
};

/// Throws Error if the ring would be larger than the adapter allows.
SendGeometry send_geometry(const QpConfig& config, const hw::HcaCap& cap);
ReceiveGeometry receive_geometry(const QpConfig& config) noexcept;
ReceiveGeometry srq_geometry(const SrqConfig& config) noexcept;

/// What a QP or SRQ of any type can be asked for.
std::uint32_t most_sges(const hw::HcaCap& cap) noexcept;
std::uint32_t most_inline_data(const hw::HcaCap& cap) noexcept;

}  // namespace ibdk::mlx5
