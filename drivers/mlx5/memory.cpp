#include "drivers/mlx5/memory.hpp"

#include "drivers/mlx5/hw/wqe.hpp"
#include "lib/base/fail.hpp"
#include "lib/qp/access.hpp"

#include <algorithm>
#include <bit>

namespace ibdk::mlx5 {
namespace {

using hw::MkeyContext;

constexpr std::size_t mtts_per_octword = 2;
/// Hardware reads the page list of a UMR in units of this many bytes.
constexpr std::size_t list_unit = 64;
constexpr unsigned log_largest_page = 21;

std::uintptr_t address_of(const std::byte* memory) noexcept {
    return reinterpret_cast<std::uintptr_t>(memory);
}

std::size_t list_bytes(std::size_t pages) noexcept {
    return driver::align_up(pages * sizeof(Iova), list_unit);
}

Command create_mkey(const MkeyContext& context, std::span<const Iova> pages) {
    const std::size_t octwords = (pages.size() + 1) / mtts_per_octword;
    hw::CreateMkeyIn in;
    in.set(hw::CreateMkeyIn::translations_octword_actual_size, octwords);
    MkeyContext& own = in[hw::CreateMkeyIn::context] = context;
    if (!pages.empty())
        own.set(MkeyContext::translations_octword_size, octwords);
    Command command(hw::Command::create_mkey, in);
    for (const Iova page : pages)
        command.append_address(page);
    if (pages.size() % mtts_per_octword != 0)
        command.append_address(Iova{0});
    return command;
}

Mkey region_key(const Pd& pd, std::span<std::byte> memory, Iova iova, unsigned access) {
    // The memory is contiguous for the device, so the pages can be as large as lets an offset in
    // one be the same for the process and for the device.
    const std::uint64_t start = address_of(memory.data());
    const unsigned log_page =
        std::min<unsigned>(std::countr_zero(start ^ raw(iova)), log_largest_page);
    const std::uint64_t page_size = std::uint64_t{1} << log_page;
    std::vector<Iova> pages;
    for (Iova page{raw(iova) & -page_size}; page < iova + memory.size(); page = page + page_size)
        pages.push_back(page);

    return {pd.hca(),
            mkey_context(access)
                .set(MkeyContext::access_mode, hw::AccessMode::mtt)
                .set(MkeyContext::pd, pd.number())
                .set(MkeyContext::start_addr, start)
                .set(MkeyContext::len, memory.size())
                .set(MkeyContext::log_page_size, log_page),
            pages};
}

}  // namespace

MkeyContext mkey_context(unsigned access) noexcept {
    return MkeyContext()
        .set(MkeyContext::qpn, MkeyContext::any_qpn)
        .set(MkeyContext::lr, true)
        .set(MkeyContext::lw, (access & IBV_ACCESS_LOCAL_WRITE) != 0)
        .set(MkeyContext::rr, (access & IBV_ACCESS_REMOTE_READ) != 0)
        .set(MkeyContext::rw, (access & IBV_ACCESS_REMOTE_WRITE) != 0)
        .set(MkeyContext::a, (access & IBV_ACCESS_REMOTE_ATOMIC) != 0);
}

Mkey::Mkey(Hca& hca, MkeyContext context, std::span<const Iova> pages)
    : variant_(hca.next_key_variant()),
      mkey_(hca.commands(), create_mkey(context.set(MkeyContext::mkey_7_0, variant_), pages),
            hw::Command::destroy_mkey) {}

Pd::Pd(std::shared_ptr<Hca> hca)
    : hca_(std::move(hca)),
      pd_(hca_->commands(), Command::on(hw::Command::alloc_pd), hw::Command::dealloc_pd) {}

std::uint32_t Pd::device_address_lkey() {
    const auto lock = hca_->bus().lock();
    if (!device_addresses_)
        device_addresses_.emplace(*hca_, mkey_context(0)
                                             .set(MkeyContext::access_mode, hw::AccessMode::pa)
                                             .set(MkeyContext::pd, number())
                                             .set(MkeyContext::length64, true));
    return device_addresses_->key();
}

std::shared_ptr<MemoryRegion> Pd::do_register_memory(std::span<std::byte> memory, unsigned access) {
    if ((access & IBV_ACCESS_REMOTE_ATOMIC) != 0 && !hca_->capabilities().atomics)
        fail(std::errc::not_supported, "register memory: {} does not support atomics",
             hca_->bus().name());
    return std::make_shared<Region>(shared_from_this(), memory, access);
}

std::shared_ptr<FastRegion> Pd::do_create_fast_region(std::size_t max_pages) {
    if (const auto limit = to_limits(hca_->caps()).max_fast_region_pages; max_pages > limit)
        reject("create fast region: {} pages are above the adapter's limit of {}", max_pages,
               limit);
    return std::make_shared<UmrRegion>(shared_from_this(), max_pages);
}

Region::Region(std::shared_ptr<Pd> pd, std::span<std::byte> memory, unsigned access)
    : pd_(std::move(pd)),
      writable_((access & IBV_ACCESS_LOCAL_WRITE) != 0),
      mapping_(hca().bus(), memory, writable_),
      mkey_(region_key(*pd_, memory, iova(), access)) {
    memory_ = memory;
    key_ = mkey_.key();
}

UmrRegion::UmrRegion(std::shared_ptr<Pd> pd, std::size_t max_pages)
    : pd_(std::move(pd)),
      max_pages_(max_pages),
      list_lkey_(pd_->device_address_lkey()),
      list_(pd_->hca().bus(), list_bytes(max_pages)),
      mkey_(pd_->hca(), mkey_context(0)
                            .set(MkeyContext::free, true)
                            .set(MkeyContext::umr_en, true)
                            .set(MkeyContext::access_mode, hw::AccessMode::mtt)
                            .set(MkeyContext::pd, pd_->number())
                            .set(MkeyContext::translations_octword_size,
                                 list_bytes(max_pages) / hw::segment_size)
                            .set(MkeyContext::log_page_size, hw::log_page_size)) {
    static_assert(hw::page_size % hw::UmrSegment::pointer_alignment == 0);
    key_ = mkey_.key();
}

bool UmrRegion::assign(const MemoryRegion& backing, std::span<std::byte> part) noexcept {
    const auto* region = dynamic_cast<const Region*>(&backing);
    if (region == nullptr || &region->hca() != &pd_->hca() || part.empty())
        return false;
    const std::size_t offset = address_of(part.data()) - address_of(backing.memory().data());
    if (offset > backing.memory().size() || part.size() > backing.memory().size() - offset)
        return false;
    const std::uint64_t start = raw(region->iova() + offset);
    const std::uint64_t first_page = start & -hw::page_size;
    const std::size_t pages = (start - first_page + part.size() - 1) / hw::page_size + 1;
    if (pages > max_pages_)
        return false;

    std::memset(list_.data(), 0, list_bytes(pages));
    for (std::size_t page = 0; page < pages; ++page)
        wire::store_be64(list_.data() + page * sizeof(Iova),
                         (first_page + page * hw::page_size) | hw::mtt_read | hw::mtt_write);
    pages_ = pages;
    writable_ = region->writable();
    memory_ = part;
    key_ = (key_ & ~0xffU) | ((key_ + 1) & 0xffU);
    return true;
}

bool UmrRegion::can_register(const Hca& hca, std::uint32_t pdn, unsigned access) const noexcept {
    const bool atomic_possible = hca.capabilities().atomics &&
                                 !hca.caps().general.get(hw::HcaCap::umr_modify_atomic_disabled);
    return &pd_->hca() == &hca && pd_->number() == pdn && pages_ != 0 &&
           is_valid_region_access(access) &&
           (writable_ || (access & IBV_ACCESS_LOCAL_WRITE) == 0) &&
           (atomic_possible || (access & IBV_ACCESS_REMOTE_ATOMIC) == 0);
}

ibv_sge UmrRegion::page_list() const noexcept {
    return {raw(list_.iova()), static_cast<std::uint32_t>(list_bytes(pages_)), list_lkey_};
}

}  // namespace ibdk::mlx5
