// The access rights of memory regions.
#pragma once

#include <infiniband/verbs.h>

namespace ibdk {

inline constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

/// A peer may be allowed to change only memory that the adapter itself may write.
constexpr bool is_valid_region_access(unsigned access) noexcept {
    const bool remote_changes =
        (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
    return (access & ~all_access) == 0 &&
           (!remote_changes || (access & IBV_ACCESS_LOCAL_WRITE) != 0);
}

}  // namespace ibdk
