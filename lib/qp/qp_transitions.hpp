// The QP state machine: which transitions exist, and which attributes each takes.
#pragma once

#include <ibdk/queues.hpp>

namespace ibdk {

/// Throws Error unless a QP of `type` may go from `from` to `to` with the attributes of `mask`.
void check_transition(QpType type, ibv_qp_state from, ibv_qp_state to, int mask);

/// The names in `mask`, such as "IBV_QP_PORT, IBV_QP_QKEY".
std::string attribute_names(int mask);

}  // namespace ibdk
