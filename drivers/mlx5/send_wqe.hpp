// Turning send requests into WQEs.
#pragma once

#include "drivers/mlx5/doorbell.hpp"
#include "drivers/mlx5/hca.hpp"
#include "drivers/mlx5/wqe_sizes.hpp"

namespace ibdk::mlx5 {

/// The address vector of a datagram.
inline hw::DatagramSegment datagram_segment(const Destination& to,
                                            const connectx::StaticRates& rates) noexcept {
    using Av = hw::DatagramSegment;

    Av av;
    av.set(Av::qkey, to.qkey).set(Av::extended, true).set(Av::dqp, Qpn{raw(to.qpn) & Av::dqp.max});
    connectx::encode_address(av, *to.ah, rates);
    return av;
}

inline hw::ControlSegment control_segment(hw::SendOpcode opcode, std::uint32_t counter,
                                          std::uint32_t qpn, std::uint32_t segments,
                                          unsigned flags) noexcept {
    using Control = hw::ControlSegment;
    return Control()
        .set(Control::wqe_index, static_cast<std::uint16_t>(counter))
        .set(Control::opcode, opcode)
        .set(Control::qpn, qpn & Control::qpn.max)
        .set(Control::ds, segments)
        .set(Control::ce, (flags & IBV_SEND_SIGNALED) != 0 ? Control::ce_always : 0)
        .set(Control::se, (flags & IBV_SEND_SOLICITED) != 0);
}

/// Builds any WQE of one QP. It belongs to that QP's thread.
class SendWqeBuilder {
public:
    SendWqeBuilder(const Hca& hca, const QpConfig& config, const connectx::SendGeometry& geometry,
                   SendBlocks ring, std::uint32_t qpn, std::uint32_t pdn) noexcept;

    Refusal check(const SendRequest& request) const noexcept { return check_(request); }

    /// Each writes a WQE from block `counter` on, and returns its length in blocks.
    /// `request` has passed check(), and `flags` replace its own.
    std::uint32_t build(const SendRequest& request, unsigned flags, std::uint32_t counter) noexcept;
    std::uint32_t build_signalled_nop(std::uint32_t counter) const noexcept;

    /// Copies what a read or atomic returned inside its CQE; returns whether it fitted.
    [[gnu::noinline]] bool scatter(std::uint32_t counter,
                                   std::span<const std::byte> data) const noexcept;

    void reset() noexcept { after_umr_ = false; }

private:
    class Writer;

    hw::Fence choose_fence(Opcode opcode, unsigned flags) noexcept;
    void put_umr(Writer& writer, const SendRequest& request) const noexcept;
    std::uint32_t finish(const hw::ControlSegment& control, std::uint32_t counter) const noexcept;

    const Hca& hca_;
    QpType type_;
    bool signatures_;
    connectx::RequestCheck check_;
    SendBlocks ring_;
    std::uint32_t qpn_;

    bool after_umr_ = false;
};

}  // namespace ibdk::mlx5
