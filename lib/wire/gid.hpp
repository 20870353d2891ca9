// The two halves of a GID.
#pragma once

#include <ibdk/types.hpp>

#include "lib/wire/layout.hpp"

namespace ibdk::wire {

inline Gid make_gid(std::uint64_t prefix, std::uint64_t interface_id) noexcept {
    Gid gid;
    std::byte* const bytes = std::as_writable_bytes(std::span(gid)).data();
    store_be64(bytes, prefix);
    store_be64(bytes + 8, interface_id);
    return gid;
}

inline std::uint64_t prefix_of(const Gid& gid) noexcept {
    return load_be64(std::as_bytes(std::span(gid)).data());
}

inline std::uint64_t interface_id_of(const Gid& gid) noexcept {
    return load_be64(std::as_bytes(std::span(gid)).data() + 8);
}

}  // namespace ibdk::wire
