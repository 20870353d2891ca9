// The objects that a context names where it has no real one.
#pragma once

#include "drivers/mlx5/srq.hpp"

namespace ibdk::mlx5 {

/// Firmware checks every number in a QP's or SRQ's context, used or not. These are the stand-ins
/// that Linux makes in mlx5_ib_dev_res_init(). Nothing is ever posted to them.
struct Placeholders {
    explicit Placeholders(const std::shared_ptr<Hca>& hca)
        : pd(std::make_shared<Pd>(hca)),
          cq(std::make_shared<Cq>(*hca, 1)),
          srq_xrcd(hca->commands(), Command::on(hw::Command::alloc_xrcd),
                   hw::Command::dealloc_xrcd),
          empty_xrcd(hca->commands(), Command::on(hw::Command::alloc_xrcd),
                     hw::Command::dealloc_xrcd),
          xrc_srq({.max_wr = 1}, pd, true, srq_xrcd.number(), cq),
          plain_srq({.max_wr = 1}, pd, false, srq_xrcd.number(), cq) {}

    std::shared_ptr<Pd> pd;
    std::shared_ptr<Cq> cq;
    FirmwareObject srq_xrcd;    ///< of plain SRQs and the QPs that use them
    FirmwareObject empty_xrcd;  ///< of all other QPs, which so can reach no SRQ
    Srq xrc_srq;
    Srq plain_srq;
};

}  // namespace ibdk::mlx5
