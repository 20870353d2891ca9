#include "drivers/mlx5/memory.hpp"

#include "drivers/mlx5/hw/wqe.hpp"
#include "lib/driver/keeping.hpp"

namespace ibdk::mlx5 {
namespace {

using hw::MkeyContext;

constexpr std::size_t mtts_per_octword = 2;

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
    return driver::make_keeping<Region>(shared_from_this(), *this, memory, access);
}

std::shared_ptr<FastRegion> Pd::do_create_fast_region(std::size_t max_pages) {
    return driver::make_keeping<UmrRegion>(shared_from_this(), *this, max_pages);
}

Region::Region(const Pd& pd, std::span<std::byte> memory, unsigned access)
    : MappedRegion(pd.bus(), pd.hca().capabilities(), memory, access),
      mkey_(pd.hca(),
            mkey_context(access)
                .set(MkeyContext::access_mode, hw::AccessMode::mtt)
                .set(MkeyContext::pd, pd.number())
                .set(MkeyContext::start_addr, start_address())
                .set(MkeyContext::len, memory.size())
                .set(MkeyContext::log_page_size, log_page_size()),
            pages()) {
    key_ = mkey_.key();
}

UmrRegion::UmrRegion(Pd& pd, std::size_t max_pages)
    : ListedRegion(
          pd.bus(), pd.number(), max_pages,
          {.most_pages = to_limits(pd.hca().caps()).max_fast_region_pages,
           .entry_flags = hw::mtt_read | hw::mtt_write,
           .atomics = pd.hca().capabilities().atomics &&
                      !pd.hca().caps().general.get(hw::HcaCap::umr_modify_atomic_disabled)}),
      list_lkey_(pd.device_address_lkey()),
      mkey_(pd.hca(), mkey_context(0)
                          .set(MkeyContext::free, true)
                          .set(MkeyContext::umr_en, true)
                          .set(MkeyContext::access_mode, hw::AccessMode::mtt)
                          .set(MkeyContext::pd, pd.number())
                          .set(MkeyContext::translations_octword_size,
                               size_of_list(max_pages) / hw::segment_size)
                          .set(MkeyContext::log_page_size, log_page_size)) {
    static_assert(hw::page_size % hw::UmrSegment::pointer_alignment == 0);
    key_ = mkey_.key();
}

}  // namespace ibdk::mlx5
