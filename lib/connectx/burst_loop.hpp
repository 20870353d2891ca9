// The loops of the data path.
#pragma once

#include <cstddef>
#include <span>

namespace ibdk::connectx {

/// Works through a burst, and returns how many entries it handled. A queue chooses its loops when
/// it is made, by its shape and the processor: see instruction_set.hpp.
template <class... Arguments>
using BurstLoop = std::size_t (*)(Arguments...) noexcept;

/// Returns `loop(burst)`. A burst of one gets a copy of the code to itself, from which the compiler
/// drops the loop and its set-up.
template <class Entry, class Loop>
std::size_t for_one_or_many(std::span<Entry> burst, Loop loop) noexcept {
    return burst.size() == 1 ? loop(burst.first(1)) : loop(burst);
}

}  // namespace ibdk::connectx
