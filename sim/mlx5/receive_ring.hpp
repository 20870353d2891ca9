// A QP's own receive queue, whose WQEs are used in the order of the ring.
#pragma once

#include "sim/mlx5/wqe_view.hpp"

namespace ibdk::sim::mlx5 {

/// Counts the receives of an RQ or an SRQ. No doorbell announces them: the record is read
/// whenever those known of have run out.
class ReceiveCounter {
public:
    /// `kind` and `number` name the queue in a violation.
    ReceiveCounter(Chip& chip, Iova record, std::uint32_t capacity, std::string_view kind,
                   std::uint32_t number);

    bool any_left() noexcept { return posted_ != taken_ || count_left() != 0; }
    /// Reads the record.
    std::uint16_t count_left() noexcept;
    std::uint16_t take() noexcept { return taken_++; }
    std::uint16_t taken() const noexcept { return taken_; }
    void reset() noexcept { posted_ = taken_ = 0; }

private:
    Chip& chip_;
    Iova record_;
    std::uint32_t capacity_;
    std::string_view kind_;
    std::uint32_t number_;
    std::uint16_t posted_ = 0;
    std::uint16_t taken_ = 0;
};

class ReceiveRing {
public:
    ReceiveRing(Chip& chip, std::uint32_t qpn, const hw::QpContext& context, const WqeArea& area);

    ReceiveCounter& counter() noexcept { return counter_; }

    WqeView view(std::uint16_t index) const noexcept {
        return {area_, std::uint32_t{index} << log_stride_, (1U << log_stride_) / 16};
    }
    /// The segment where a WQE's scatter list starts.
    unsigned first_data() const noexcept { return signed_ ? 1 : 0; }

    /// Whether the WQE's signature is right, or none is asked for.
    bool is_intact(std::uint16_t index) noexcept { return !signed_ || check_signature(index); }

private:
    bool check_signature(std::uint16_t index) noexcept;

    Chip& chip_;
    std::uint32_t qpn_;
    WqeArea area_;
    unsigned log_stride_;
    bool signed_;
    std::uint16_t burst_start_ = 0;
    ReceiveCounter counter_;
};

}  // namespace ibdk::sim::mlx5
