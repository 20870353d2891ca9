#include "apps/soak/memory_watch.hpp"

#include "apps/common/allocated_bytes.hpp"

#include <algorithm>

namespace ibdk::soak {

void MemoryWatch::sample(bool warming_up) noexcept {
    peak_ = std::max(peak_, app::allocated_bytes());
    if (warming_up)
        warm_ = peak_;
}

}  // namespace ibdk::soak
