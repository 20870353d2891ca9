// The two kinds of receive request, as one.
#pragma once

#include <ibdk/work.hpp>

namespace ibdk::driver {

inline std::span<const ibv_sge> sges_of(const Receive& receive) noexcept {
    return {&receive.buffer, 1};
}

inline std::span<const ibv_sge> sges_of(const ScatterReceive& receive) noexcept {
    return receive.sg_list;
}

}  // namespace ibdk::driver
