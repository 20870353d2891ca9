// Completion queues.
#pragma once

#include "drivers/mlx5/hw/cqe.hpp"
#include "drivers/mlx5/send_ring.hpp"
#include "lib/connectx/cq_core.hpp"

namespace ibdk::mlx5 {

using QpRings = connectx::QpRings<SendRing>;

/// As connectx::CqCore wants it.
struct CqeFormat {
    using Cqe = hw::Cqe64;
    using Rings = QpRings;
    static constexpr auto xrc_srqn = Cqe::srqn_uidx;
    static constexpr std::size_t largest_entry = sizeof(Cqe);
    static constexpr std::uint8_t arrival_mask =
        Cqe::opcode.mask | Cqe::format.mask | Cqe::owner.mask;

    static std::uint8_t arrival(bool odd_lap) noexcept {
        return raw(hw::CqeOpcode::resp_send) << 4 | (odd_lap ? Cqe::owner.mask : 0);
    }

    static bool is_ready(std::uint8_t op_own, bool odd_lap) noexcept {
        return ((op_own & 1) != 0) == odd_lap && op_own >> 4 != raw(hw::CqeOpcode::invalid);
    }

    static bool is_send(const Cqe& cqe) noexcept {
        const hw::CqeOpcode opcode = cqe.get(Cqe::opcode);
        return opcode == hw::CqeOpcode::req || opcode == hw::CqeOpcode::req_err;
    }

    static bool decode_send(const Cqe& cqe, SendRing& ring, WorkCompletion& completion) noexcept;
    static void decode_receive(const Cqe& cqe, const QpRings& qp,
                               WorkCompletion& completion) noexcept;
};

class Cq final : public connectx::CqCore<CqeFormat> {
public:
    Cq(Hca& hca, std::uint32_t min_entries);

    std::uint32_t number() const noexcept override { return cq_.number(); }
    std::size_t poll_burst(std::span<WorkCompletion> out) noexcept override;

private:
    FirmwareObject cq_;
};

}  // namespace ibdk::mlx5
