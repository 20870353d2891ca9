#include "drivers/mlx5/uar.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"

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
    : bus_(bus),
      commands_(commands),
      half_size_((1U << cap.get(hw::HcaCap::log_bf_reg_size)) / 2),
      mode_(mode),
      common_(bus, commands, false) {
    if (!cap.get(hw::HcaCap::bf)) {
        if (mode == DoorbellMode::blueflame)
            fail(std::errc::not_supported, "{} has no BlueFlame registers", bus.name());
        mode_ = DoorbellMode::plain;
        description_ = "doorbell, uncached (the adapter has no BlueFlame)";
        return;
    }
    if (mode == DoorbellMode::plain) {
        description_ = "doorbell, uncached (as asked)";
        return;
    }

    add_page(true);
    blueflame_ = free_.front().blueflame;
    if (pages_.front().write_combining())
        description_ = "BlueFlame, write-combining";
    else
        description_ =
            fmt::format("{}, uncached ({})", blueflame_ ? "BlueFlame as asked" : "doorbell",
                        bus.function().write_combining_obstacle());
}

void UarPool::add_page(bool try_write_combining) {
    const Uar& page = pages_.emplace_back(bus_, commands_, try_write_combining);
    for (std::uint32_t number = 0; number < hw::uar::blueflame_registers; ++number)
        free_.push_back({
            .page = page.registers(),
            .uar_index = page.index(),
            .offset = static_cast<std::uint32_t>(hw::uar::blueflame) + number * 2 * half_size_,
            .half_size = half_size_,
            .blueflame = page.write_combining() || mode_ == DoorbellMode::blueflame,
            .write_combining = page.write_combining(),
        });
}

std::shared_ptr<DoorbellRegister> UarPool::shared_register() const {
    // A doorbell is one store, so threads cannot disturb each other; each keeps its own half.
    return std::make_shared<DoorbellRegister>(DoorbellRegister{
        .page = common_.registers(),
        .uar_index = common_.index(),
        .offset = hw::uar::blueflame,
        .half_size = half_size_,
        .blueflame = false,
        .write_combining = false,
    });
}

std::shared_ptr<DoorbellRegister> UarPool::private_register() {
    const auto lock = bus_.lock();
    try {
        if (free_.empty())
            add_page(!pages_.empty() && pages_.front().write_combining());
    } catch (const CommandError& error) {
        if (error.code() != std::errc::not_enough_memory)
            throw;
        log(LogLevel::info, "a QP gets the shared doorbell register: {}", error.what());
        return shared_register();
    }
    const auto taken = free_.begin();
    in_use_.splice(in_use_.end(), free_, taken);
    return {&*taken, [this, taken](DoorbellRegister* /*unused*/) {
                const auto lock = bus_.lock();
                free_.splice(free_.begin(), in_use_, taken);
            }};
}

}  // namespace ibdk::mlx5
