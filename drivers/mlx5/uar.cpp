#include "drivers/mlx5/uar.hpp"

namespace ibdk::mlx5 {

Uar::Uar(driver::Bus& bus, CommandQueue& commands, bool try_write_combining)
    : uar_(commands, Command::on(hw::Command::alloc_uar), hw::Command::dealloc_uar) {
    const std::size_t offset = index() * hw::page_size;
    const std::optional<pci::Registers> combining =
        try_write_combining ? bus.function().map_write_combining(0, offset, hw::page_size)
                            : std::nullopt;
    write_combining_ = combining.has_value();
    registers_ = combining ? *combining : bus.function().map(0, offset, hw::page_size);
}

UarPool::UarPool(driver::Bus& bus, CommandQueue& commands, const hw::HcaCap& cap, DoorbellMode mode)
    : DoorbellPool(bus),
      commands_(commands),
      half_size_((1U << cap.get(hw::HcaCap::log_bf_reg_size)) / 2),
      common_(bus, commands, false) {
    choose_mode(mode, cap.get(hw::HcaCap::bf), register_of(common_, 0));
}

connectx::DoorbellRegister UarPool::register_of(const Uar& page,
                                                std::uint32_t number) const noexcept {
    return {
        .doorbells = page.registers(),
        .page = page.registers(),
        .uar_index = page.index(),
        .offset = static_cast<std::uint32_t>(hw::uar::blueflame) + number * 2 * half_size_,
        .half_size = half_size_,
        .write_combining = page.write_combining(),
    };
}

std::vector<connectx::DoorbellRegister> UarPool::add_page(bool try_write_combining) {
    const Uar& page = pages_.emplace_back(bus_, commands_, try_write_combining);
    static_assert(hw::uar::blueflame_registers == 2);
    return {register_of(page, 0), register_of(page, 1)};
}

}  // namespace ibdk::mlx5
