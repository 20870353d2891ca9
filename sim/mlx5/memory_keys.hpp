// Memory keys: what lets a work request or a peer reach host memory, and at which addresses.
#pragma once

#include "sim/mlx5/object_table.hpp"
#include "sim/pci/chip.hpp"

namespace ibdk::sim::mlx5 {

/// The bits of MkeyContext's first dword.
enum class Right : std::uint32_t {
    local_read = hw::MkeyContext::lr.mask,
    local_write = hw::MkeyContext::lw.mask,
    remote_read = hw::MkeyContext::rr.mask,
    remote_write = hw::MkeyContext::rw.mask,
    atomic = hw::MkeyContext::a.mask,
};

/// Who uses a key.
struct KeyUser {
    std::uint32_t pd = 0;
    std::uint32_t qpn = 0;
};

struct KeyAccess {
    KeyUser user;
    Right right = Right::local_read;
    std::uint32_t key = 0;
    std::uint64_t address = 0;
};

/// Its number is the key's index.
struct Mkey : Object {
    /// The unit in which translations are counted: two MTT entries, or one KLM.
    static constexpr std::size_t octword = 16;

    /// From CREATE_MKEY.
    Mkey(std::uint32_t number, const ObjectTable<Pd>& pds, const Request& request);

    hw::MkeyContext context;
    Use<Pd> pd;
    std::vector<std::byte> translations;
};

/// A failed access touches nothing outside the key's range.
class MemoryKeys {
public:
    explicit MemoryKeys(Chip& chip);

    ObjectTable<Mkey>& table() noexcept { return table_; }

    bool permits(const KeyAccess& access, std::uint64_t length) noexcept;
    bool read(const KeyAccess& access, std::span<std::byte> out) noexcept;
    bool write(const KeyAccess& access, std::span<const std::byte> data) noexcept;
    /// For a send with invalidate.
    bool invalidate(KeyUser user, std::uint32_t key) noexcept;

private:
    Mkey* find(KeyUser user, std::uint32_t key) const noexcept;

    /// Each calls `visit(iova, length)` for the pieces of the range in order, while it succeeds.
    template <class Visit>
    bool walk(const KeyAccess& access, std::uint64_t length, unsigned depth, Visit& visit) noexcept;
    template <class Visit>
    bool walk_pages(const Mkey& key, std::uint64_t offset, std::uint64_t length,
                    Visit& visit) noexcept;
    template <class Visit>
    bool walk_keys(const Mkey& key, KeyAccess access, std::uint64_t offset, std::uint64_t length,
                   unsigned depth, Visit& visit) noexcept;

    Chip& chip_;
    ObjectTable<Mkey> table_;
};

}  // namespace ibdk::sim::mlx5
