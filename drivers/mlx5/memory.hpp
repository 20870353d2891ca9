// Protection domains and memory keys.
#pragma once

#include "drivers/mlx5/hca.hpp"

namespace ibdk::mlx5 {

/// A key that firmware knows.
class Mkey {
public:
    /// Completes `context` with the key's low byte, and creates it over `pages`.
    Mkey(Hca& hca, hw::MkeyContext context, std::span<const Iova> pages = {});

    std::uint32_t key() const noexcept { return mkey_.number() << 8 | variant_; }

private:
    std::uint8_t variant_;
    FirmwareObject mkey_;
};

/// The part of a context that grants `access`, which holds ibv_access_flags.
hw::MkeyContext mkey_context(unsigned access) noexcept;

class Pd final : public ProtectionDomain, public std::enable_shared_from_this<Pd> {
public:
    explicit Pd(std::shared_ptr<Hca> hca);

    Hca& hca() const noexcept { return *hca_; }
    std::uint32_t number() const noexcept { return pd_.number(); }
    /// A key that reads by device address, for page lists. It is made when first needed.
    std::uint32_t device_address_lkey();

private:
    std::shared_ptr<MemoryRegion> do_register_memory(std::span<std::byte> memory,
                                                     unsigned access) override;
    std::shared_ptr<FastRegion> do_create_fast_region(std::size_t max_pages) override;

    std::shared_ptr<Hca> hca_;
    FirmwareObject pd_;
    std::optional<Mkey> device_addresses_;
};

class Region final : public MemoryRegion {
public:
    Region(std::shared_ptr<Pd> pd, std::span<std::byte> memory, unsigned access);

    Hca& hca() const noexcept { return pd_->hca(); }
    Iova iova() const noexcept { return mapping_.iova(); }
    bool writable() const noexcept { return writable_; }

private:
    std::shared_ptr<Pd> pd_;
    bool writable_;
    driver::DmaMapping mapping_;
    Mkey mkey_;
};

/// A key that UMR WQEs bind, with the page list that they point to.
class UmrRegion final : public FastRegion {
public:
    UmrRegion(std::shared_ptr<Pd> pd, std::size_t max_pages);

    bool assign(const MemoryRegion& backing, std::span<std::byte> part) noexcept override;

    /// Whether a QP of protection domain `pdn` may register it with `access`.
    bool can_register(const Hca& hca, std::uint32_t pdn, unsigned access) const noexcept;
    /// The pages that assign() chose, in a length that hardware takes.
    ibv_sge page_list() const noexcept;

private:
    std::shared_ptr<Pd> pd_;
    std::size_t max_pages_;
    std::uint32_t list_lkey_;
    driver::DmaBuffer list_;
    Mkey mkey_;
    std::size_t pages_ = 0;
    bool writable_ = false;
};

}  // namespace ibdk::mlx5
