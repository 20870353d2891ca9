// Tells ThreadSanitizer of orderings that hold, but that it cannot see. In any other build these
// do nothing.
#pragma once

#ifdef IBDK_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace ibdk {

/// What this thread has done comes before what follows a later note_acquire() of `address`.
inline void note_release([[maybe_unused]] const void* address) noexcept {
#ifdef IBDK_TSAN
    __tsan_release(const_cast<void*>(address));
#endif
}

inline void note_acquire([[maybe_unused]] const void* address) noexcept {
#ifdef IBDK_TSAN
    __tsan_acquire(const_cast<void*>(address));
#endif
}

}  // namespace ibdk
