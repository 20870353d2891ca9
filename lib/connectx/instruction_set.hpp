// Running the data path with the best instructions that the processor has.
//
// Each loop over a burst is written once, as a template. What it does to one entry comes from
// Scalar (scalar.hpp) or Avx2 (avx2.hpp), which produce the same bytes.
#pragma once

#include "lib/connectx/scalar.hpp"
#ifdef __x86_64__
#include "lib/connectx/avx2.hpp"
#endif

namespace ibdk::connectx {

enum class InstructionSet : std::uint8_t { scalar, avx2 };

/// For a queue that is being made. As in DPDK's own drivers, the EAL's option
/// --force-max-simd-bitwidth limits the choice.
InstructionSet choose_instruction_set() noexcept;

/// Returns `loop(Isa(), queue, burst, rest...)`. The loop captures nothing, so that its arguments
/// stay in registers. Whatever it calls is compiled into it, unless that is marked noinline.
template <class Loop, class Queue, class Entry, class... Rest>
std::size_t run_loop([[maybe_unused]] InstructionSet instructions, Loop loop, Queue& queue,
                     std::span<Entry> burst, Rest&... rest) noexcept {
#ifdef __x86_64__
    if (instructions == InstructionSet::avx2) [[likely]]
        return Avx2::run(loop, queue, burst, rest...);
#endif
    return Scalar::run(loop, queue, burst, rest...);
}

}  // namespace ibdk::connectx
