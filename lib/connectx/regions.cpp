#include "lib/connectx/regions.hpp"

#include "lib/base/fail.hpp"
#include "lib/wire/layout.hpp"

#include <algorithm>
#include <bit>

namespace ibdk::connectx {

namespace {

constexpr unsigned log_largest_page = 21;
/// Hardware reads a page list in units of this many bytes.
constexpr std::size_t list_unit = 64;

bool check_access(const driver::Bus& bus, const Capabilities& can, unsigned access) {
    if ((access & IBV_ACCESS_REMOTE_ATOMIC) != 0 && !can.atomics)
        fail(std::errc::not_supported, "register memory: {} does not support atomics", bus.name());
    return (access & IBV_ACCESS_LOCAL_WRITE) != 0;
}

}  // namespace

MappedRegion::MappedRegion(driver::Bus& bus, const Capabilities& can, std::span<std::byte> memory,
                           unsigned access)
    : bus_(bus), writable_(check_access(bus, can, access)), mapping_(bus, memory, writable_) {
    memory_ = memory;
}

unsigned MappedRegion::log_page_size() const noexcept {
    return std::min<unsigned>(std::countr_zero(start_address() ^ raw(iova())), log_largest_page);
}

std::vector<Iova> MappedRegion::pages() const {
    const std::uint64_t page_size = std::uint64_t{1} << log_page_size();
    std::vector<Iova> pages;
    for (Iova page{raw(iova()) & -page_size}; page < iova() + memory_.size();
         page = page + page_size)
        pages.push_back(page);
    return pages;
}

ListedRegion::ListedRegion(driver::Bus& bus, std::uint32_t pdn, std::size_t max_pages,
                           const Form& form)
    : bus_(bus),
      pdn_(pdn),
      max_pages_(driver::check_fast_pages(max_pages, form.most_pages)),
      form_(form),
      list_(bus, size_of_list(max_pages)) {}

std::uint32_t ListedRegion::size_of_list(std::size_t pages) noexcept {
    return driver::align_up(pages * sizeof(Iova), list_unit);
}

bool ListedRegion::assign(const MemoryRegion& backing, std::span<std::byte> part) noexcept {
    constexpr std::uint64_t page_size = 1U << log_page_size;
    const auto* region = dynamic_cast<const MappedRegion*>(&backing);
    const std::size_t pages = driver::fast_pages_of(backing, part);
    if (region == nullptr || &region->bus() != &bus_ || pages == 0 || pages > max_pages_)
        return false;

    const std::size_t offset = sge(part).addr - region->start_address();
    const std::uint64_t first_page = raw(region->iova() + offset) & -page_size;
    std::memset(list_.data(), 0, size_of_list(pages));
    for (std::size_t page = 0; page < pages; ++page)
        wire::store_be64(list_.data() + page * sizeof(Iova),
                         (first_page + page * page_size) | form_.entry_flags);
    pages_ = pages;
    writable_ = region->writable();
    memory_ = part;
    key_ = driver::next_key(key_);
    return true;
}

const ListedRegion* ListedRegion::of(const SendRequest& request, const driver::Bus& bus,
                                     std::uint32_t pdn) noexcept {
    if (request.registration == nullptr)
        return nullptr;
    const auto* region = dynamic_cast<const ListedRegion*>(request.registration->region);
    const unsigned access = request.registration->access;
    const bool sound = region != nullptr && &region->bus_ == &bus && region->pdn_ == pdn &&
                       region->pages_ != 0 && driver::may_grant(access, region->writable_) &&
                       (region->form_.atomics || (access & IBV_ACCESS_REMOTE_ATOMIC) == 0);
    return sound ? region : nullptr;
}

}  // namespace ibdk::connectx
