// A QP's own receive queue, whose WQEs are used in the order of the ring.
#pragma once

#include "sim/connectx/receive_counter.hpp"
#include "sim/mlx5/wqe_view.hpp"

namespace ibdk::sim::mlx5 {

using mellanox::ReceiveCounter;

class ReceiveRing {
public:
    ReceiveRing(Chip& chip, std::uint32_t qpn, const hw::QpContext& context, const WqeArea& area);

    ReceiveCounter& counter() noexcept { return counter_; }

    WqeView view(std::uint16_t index) const noexcept {
        return area_.view(std::uint32_t{index} << log_stride_, (1U << log_stride_) / 16);
    }
    /// The segment where a WQE's scatter list starts.
    unsigned first_data() const noexcept { return signed_ ? 1 : 0; }

    /// Whether the WQE's signature is right, or none is asked for.
    bool is_intact(std::uint16_t index) noexcept { return !signed_ || check_signature(index); }

private:
    [[gnu::noinline]] bool check_signature(std::uint16_t index) noexcept;

    Chip& chip_;
    std::uint32_t qpn_;
    WqeArea area_;
    unsigned log_stride_;
    bool signed_;
    std::uint16_t burst_start_ = 0;
    ReceiveCounter counter_;
};

}  // namespace ibdk::sim::mlx5
