#include "drivers/mlx4/uar.hpp"

#include "drivers/mlx4/hw/bar.hpp"
#include "lib/base/fail.hpp"

namespace ibdk::mlx4 {

std::uint32_t UarPool::count(const hw::DevCap& cap) noexcept {
    return 1U << (cap.get(hw::DevCap::uar_sz) + 20 - hw::log_page_size);
}

UarPool::UarPool(driver::Bus& bus, const hw::DevCap& cap, std::uint32_t reserved, DoorbellMode mode)
    : DoorbellPool(bus),
      count_(count(cap)),
      first_(std::max(reserved, hw::uar::first_for_queues)),
      next_(first_),
      register_size_(cap.get(hw::DevCap::bf) ? 1U << cap.get(hw::DevCap::log_bf_reg_size) : 0) {
    // BlueFlame pages follow the UARs, and the BAR may end before them.
    if (bus.function().bar_size(hw::uar::bar) < 2 * count_ * hw::page_size ||
        mode == DoorbellMode::plain)
        register_size_ = 0;
    choose_mode(mode, register_size_ != 0 || mode == DoorbellMode::plain, take_uar());
}

connectx::DoorbellRegister UarPool::take_uar() {
    if (next_ >= count_)
        fail(std::errc::not_enough_memory,
             "{}: out of UAR pages; firmware's log_uar_bar_megabytes sets how many", bus_.name());
    const pci::Registers page =
        bus_.function().map(hw::uar::bar, next_ * hw::page_size, hw::page_size);
    return {.doorbells = page, .uar_index = next_++};
}

std::vector<connectx::DoorbellRegister> UarPool::add_page(bool try_write_combining) {
    connectx::DoorbellRegister reg = take_uar();
    if (register_size_ == 0)
        return {reg};

    pci::Function& function = bus_.function();
    const std::size_t offset = (count_ + reg.uar_index) * hw::page_size;
    const auto combining = try_write_combining
                               ? function.map_write_combining(hw::uar::bar, offset, hw::page_size)
                               : std::nullopt;
    reg.page = combining ? *combining : function.map(hw::uar::bar, offset, hw::page_size);
    reg.write_combining = combining.has_value();
    reg.half_size = register_size_ / 2;
    std::vector<connectx::DoorbellRegister> registers;
    for (; reg.offset < hw::page_size; reg.offset += register_size_)
        registers.push_back(reg);
    return registers;
}

}  // namespace ibdk::mlx4
