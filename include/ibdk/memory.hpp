// Protection domains and the memory registered in them.
//
// Objects are shared pointers that keep what they depend on alive, so they may be dropped in any
// order. Creating and dropping them is control-path work, open to any thread, and throws Error.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace ibdk {

/// Memory that the adapter may access, under the addresses the application knows it by. The
/// application owns the memory and keeps it allocated while the region lives.
class MemoryRegion {
public:
    virtual ~MemoryRegion() = default;

    std::span<std::byte> memory() const noexcept { return memory_; }
    std::uint32_t lkey() const noexcept { return key_; }
    std::uint32_t rkey() const noexcept { return key_; }

    /// The scatter entry for `part`, which lies inside the region.
    ibv_sge sge(std::span<const std::byte> part) const noexcept {
        return {reinterpret_cast<std::uintptr_t>(part.data()),
                static_cast<std::uint32_t>(part.size()), key_};
    }

protected:
    std::span<std::byte> memory_;
    std::uint32_t key_ = 0;
};

/// A key that work requests bind to memory (Opcode::register_region) and release
/// (Opcode::local_invalidate, or a peer's send with invalidate), without firmware's help.
/// It belongs to the thread that posts those requests.
class FastRegion : public MemoryRegion {
public:
    /// Chooses the memory of the next registration, a part of `backing`, and moves to a fresh
    /// key, so that the old one stays dead. Call it only while no registration is in flight.
    /// Returns false, changing nothing, if `part` is outside `backing` or spans too many pages.
    /// `backing` must outlive the registration, and allow local writes if that is to.
    [[nodiscard]] virtual bool assign(const MemoryRegion& backing,
                                      std::span<std::byte> part) noexcept = 0;
};

class ProtectionDomain {
public:
    virtual ~ProtectionDomain() = default;

    /// Registers any memory of the process. `access` holds IBV_ACCESS_LOCAL_WRITE and
    /// IBV_ACCESS_REMOTE_READ, _WRITE and _ATOMIC; the last two need the first.
    std::shared_ptr<MemoryRegion> register_memory(std::span<std::byte> memory, unsigned access);

    /// Makes an unbound key for up to `max_pages` pages of 4 KiB.
    std::shared_ptr<FastRegion> create_fast_region(std::size_t max_pages);

private:
    virtual std::shared_ptr<MemoryRegion> do_register_memory(std::span<std::byte> memory,
                                                             unsigned access) = 0;
    virtual std::shared_ptr<FastRegion> do_create_fast_region(std::size_t max_pages) = 0;
};

}  // namespace ibdk
