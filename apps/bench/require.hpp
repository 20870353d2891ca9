// How a benchmark refuses to report a figure for work that went wrong.
#pragma once

#include <stdexcept>

namespace ibdk::bench {

inline void require(bool condition, const char* failure) {
    if (!condition) [[unlikely]]
        throw std::runtime_error(failure);
}

}  // namespace ibdk::bench
