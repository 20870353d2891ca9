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

    /// Where an address of an MTT key lies.
    struct Place {
        enum { sound, absent, misaligned } state = absent;
        Iova iova{};
        std::uint64_t room = 0;  ///< to the end of the page
    };

    /// From CREATE_MKEY.
    Mkey(std::uint32_t number, const ObjectTable<Pd>& pds, const Request& request);

    bool admits(KeyUser user, std::uint8_t variant) const noexcept {
        using hw::MkeyContext;
        const std::uint32_t qpn = context.get(MkeyContext::qpn);
        return !context.get(MkeyContext::free) && context.get(MkeyContext::mkey_7_0) == variant &&
               context.get(MkeyContext::pd) == user.pd &&
               (qpn == MkeyContext::any_qpn || qpn == user.qpn);
    }

    bool grants(Right right) const noexcept {
        return (wire::load_be32(context.bytes().data()) & raw(right)) != 0;
    }

    bool covers(std::uint64_t address, std::uint64_t length) const noexcept {
        const std::uint64_t offset = address - context.get(hw::MkeyContext::start_addr);
        const std::uint64_t size = context.get(hw::MkeyContext::len);
        return (offset <= size && length <= size - offset) ||
               context.get(hw::MkeyContext::length64);
    }

    Place locate(std::uint64_t address) const noexcept {
        const unsigned log_page_size = context.get(hw::MkeyContext::log_page_size);
        const std::uint64_t page_mask = (std::uint64_t{1} << log_page_size) - 1;
        const std::uint64_t first_page = context.get(hw::MkeyContext::start_addr) & ~page_mask;
        const std::uint64_t index = (address - first_page) >> log_page_size;
        if (index >= translations.size() / sizeof(Iova))
            return {};
        const std::uint64_t page =
            wire::load_be64(&translations[index * sizeof(Iova)]) & ~(hw::mtt_read | hw::mtt_write);
        return {(page & page_mask) == 0 ? Place::sound : Place::misaligned,
                Iova{page + (address & page_mask)}, page_mask + 1 - (address & page_mask)};
    }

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
        return found != nullptr && found->admits(user, key & 0xff) ? found : nullptr;
    }

    /// The key, if it grants the access to all the bytes.
    const Mkey* granting(const KeyAccess& access, std::uint64_t length) const noexcept {
        const Mkey* key = find(access.user, access.key);
        return key != nullptr && key->grants(access.right) && key->covers(access.address, length)
                   ? key
                   : nullptr;
    }

    /// The short way, for a granted range inside one sound page of an MTT key.
    Iova translate(const KeyAccess& access, std::uint64_t length) const noexcept {
        const Mkey* key = granting(access, length);
        if (key == nullptr || key->context.get(hw::MkeyContext::access_mode) != hw::AccessMode::mtt)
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
