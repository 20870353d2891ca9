#include "lib/connectx/instruction_set.hpp"

#include "lib/connectx/simd_limit.hpp"

#include <rte_cpuflags.h>

namespace ibdk::connectx {

bool may_use_avx2() noexcept {
#ifdef __x86_64__
    // The compiler's own test also asks whether the kernel saves the wide registers.
    return rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256 &&
           __builtin_cpu_supports("avx2") && rte_cpu_get_flag_enabled(RTE_CPUFLAG_MOVBE) > 0;
#else
    return false;
#endif
}

}  // namespace ibdk::connectx
