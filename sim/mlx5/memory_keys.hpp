// Accesses to host memory through memory keys.
#pragma once

#include "sim/mlx5/mkey.hpp"
#include "sim/pci/chip.hpp"

namespace ibdk::sim::mlx5 {

struct KeyAccess {
    KeyUser user;
    Right right = Right::local_read;
    std::uint32_t key = 0;
    std::uint64_t address = 0;
};

/// A failed access touches nothing outside the key's range.
class MemoryKeys {
public:
    explicit MemoryKeys(Chip& chip);

    ObjectTable<Mkey>& table() noexcept { return table_; }

    bool permits(const KeyAccess& access, std::uint64_t length) noexcept;

    bool read(const KeyAccess& access, std::span<std::byte> out) noexcept {
        const Iova iova = translate(access, out.size());
        return iova != in_pieces ? chip_.dma().read(iova, out) : read_pieces(access, out);
    }

    bool write(const KeyAccess& access, std::span<const std::byte> data) noexcept {
        const Iova iova = translate(access, data.size());
        return iova != in_pieces ? chip_.dma().write(iova, data) : write_pieces(access, data);
    }

    /// For a send with invalidate.
    bool invalidate(KeyUser user, std::uint32_t key) noexcept;

private:
    static constexpr Iova in_pieces{~std::uint64_t{0}};

    Mkey* find(KeyUser user, std::uint32_t key) const noexcept {
        Mkey* found = table_.find(key >> 8);
        return found != nullptr && found->admits(user, key) ? found : nullptr;
    }

    /// The key, if it grants the access to all the bytes.
    const Mkey* granting(const KeyAccess& access, std::uint64_t length) const noexcept {
        const Mkey* key = find(access.user, access.key);
        return key != nullptr && key->grants(access.right, access.address, length) ? key : nullptr;
    }

    /// The short way, for a granted range inside one sound page of an MTT key.
    [[gnu::always_inline]] Iova translate(const KeyAccess& access,
                                          std::uint64_t length) const noexcept {
        const Mkey* key = granting(access, length);
        if (key == nullptr || key->mode() != hw::AccessMode::mtt)
            return in_pieces;
        const Mkey::Place place = key->locate(access.address);
        return place.state == Mkey::Place::sound && length <= place.room ? place.iova : in_pieces;
    }

    bool read_pieces(KeyAccess access, std::span<std::byte> out) noexcept;
    bool write_pieces(KeyAccess access, std::span<const std::byte> data) noexcept;

    /// Each calls `visit(iova, length)` for the pieces of the range in order, while it succeeds.
    template <class Visit>
    bool walk(const KeyAccess& access, std::uint64_t length, unsigned depth, Visit& visit) noexcept;
    template <class Visit>
    bool walk_pages(const Mkey& key, std::uint64_t address, std::uint64_t length,
                    Visit& visit) noexcept;
    template <class Visit>
    bool walk_keys(const Mkey& key, KeyAccess access, std::uint64_t length, unsigned depth,
                   Visit& visit) noexcept;

    Chip& chip_;
    ObjectTable<Mkey> table_;
};

}  // namespace ibdk::sim::mlx5
