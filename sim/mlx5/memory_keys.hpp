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

    /// For changing keys, so it calls forget().
    ObjectTable<Mkey>& table() noexcept {
        forget();
        return table_;
    }
    /// Drops the translations that are kept, which a changed key may no longer allow.
    void forget() noexcept { chip_.dma().close_windows(); }

    bool permits(const KeyAccess& access, std::uint64_t length) noexcept;

    bool read(const KeyAccess& access, std::span<std::byte> out) noexcept {
        const std::byte* memory = recent(reading_, access).find(chip_.dma(), access, out.size());
        if (memory == nullptr)
            return read_afresh(KeyAccess(access), out);
        std::memcpy(out.data(), memory, out.size());
        return true;
    }

    bool write(const KeyAccess& access, std::span<const std::byte> data) noexcept {
        std::byte* memory = recent(writing_, access).find(chip_.dma(), access, data.size());
        if (memory == nullptr)
            return write_afresh(KeyAccess(access), data);
        std::memcpy(memory, data.data(), data.size());
        return true;
    }

    /// For a send with invalidate.
    bool invalidate(KeyUser user, std::uint32_t key) noexcept;

private:
    /// A page that was used lately, and what it was granted to.
    template <class Byte>
    struct Recent {
        Byte* find(const Dma& dma, const KeyAccess& access, std::uint64_t length) const noexcept {
            return access.key == key && access.user.pd == pd && access.right == right
                       ? window.find(dma, access.address, length)
                       : nullptr;
        }

        DmaWindow<Byte> window;
        std::uint32_t key = 0;
        std::uint32_t pd = 0;
        Right right{};
    };

    template <class Byte>
    using Recents = std::array<Recent<Byte>, 128>;

    template <class Byte>
    static Recent<Byte>& recent(Recents<Byte>& all, const KeyAccess& access) noexcept {
        return all[access.address / Dma::page_size % all.size()];
    }

    Mkey* find(KeyUser user, std::uint32_t key) const noexcept {
        Mkey* found = table_.find(key >> 8);
        return found != nullptr && found->admits(user, key) ? found : nullptr;
    }

    /// The key, if it grants the access to all the bytes.
    const Mkey* granting(const KeyAccess& access, std::uint64_t length) const noexcept {
        const Mkey* key = find(access.user, access.key);
        return key != nullptr && key->grants(access.right, access.address, length) ? key : nullptr;
    }

    /// Opens `recent` on a granted range inside one sound page of an MTT key that any QP may use,
    /// and returns false for any other. `memory` is null after a fault.
    template <class Byte>
    bool remember(Recent<Byte>& recent, const KeyAccess& access, std::uint64_t length,
                  Byte*& memory) noexcept;
    [[gnu::noinline]] bool read_afresh(const KeyAccess& access, std::span<std::byte> out) noexcept;
    [[gnu::noinline]] bool write_afresh(const KeyAccess& access,
                                        std::span<const std::byte> data) noexcept;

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
    Recents<const std::byte> reading_;
    Recents<std::byte> writing_;
};

}  // namespace ibdk::sim::mlx5
