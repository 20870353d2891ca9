#include "drivers/mlx5/command_queue.hpp"

#include "drivers/mlx5/hw/command_queue.hpp"
#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"
#include "lib/driver/barriers.hpp"

#include <algorithm>

namespace ibdk::mlx5 {
namespace {

using hw::CommandEntry;

/// Linux's default.
constexpr auto command_timeout = std::chrono::seconds(60);

bool software_owns(const std::byte* entry) noexcept {
    return (driver::read_ownership(entry + sizeof(CommandEntry) - 1) & 1) == 0;
}

}  // namespace

CommandQueue::CommandQueue(driver::Bus& bus, const InitSegment& segment, Trace trace)
    : bus_(bus),
      segment_(segment),
      trace_(std::move(trace)),
      health_(segment, bus.clock()),
      entries_(bus, hw::page_size),
      ordinary_{0, MailboxChain(bus), MailboxChain(bus)},
      pages_{segment.command_slots() - 1, MailboxChain(bus), MailboxChain(bus)} {
    bus.function().set_bus_master(true);
    try {
        segment.set_command_queue(entries_.iova());
    } catch (...) {
        stop_dma();
        throw;
    }
}

CommandQueue::~CommandQueue() {
    stop_dma();
}

void CommandQueue::run(const Command& command, std::span<std::byte> output) {
    constexpr std::size_t inline_size = CommandEntry::inline_size;
    const auto lock = bus_.lock();
    if (abandoned_)
        fail(std::errc::io_error, "{}: cannot run {}: {}", bus_.name(), to_string(command.opcode()),
             reason_.data());

    Slot& slot = command.opcode() == hw::Command::manage_pages ? pages_ : ordinary_;
    token_ = token_ % 255 + 1;
    const std::span<const std::byte> input = command.bytes();
    std::ranges::fill(output, std::byte{0});
    CommandEntry entry;
    entry.set(CommandEntry::type, CommandEntry::pcie_transport)
        .set(CommandEntry::input_length, input.size())
        .set(CommandEntry::input_mailbox, slot.input.fill(input.subspan(inline_size), token_))
        .set(CommandEntry::output_length, output.size())
        .set(CommandEntry::output_mailbox, slot.output.fill(output.subspan(inline_size), token_))
        .set(CommandEntry::token, token_)
        .set(CommandEntry::hardware_owns, true);
    std::ranges::copy(input.first(inline_size), entry[CommandEntry::input_inline].begin());
    entry.set(CommandEntry::signature, hw::signature_of(entry.bytes()));

    std::byte* const queued = entries_.data() + slot.number * segment_.command_stride();
    CommandEntry::at(queued) = entry;
    segment_.ring_command(slot.number);
    await(queued, command);
    ++commands_run_;

    entry = CommandEntry::at(queued);
    if (const auto delivery = entry.get(CommandEntry::status); delivery != hw::DeliveryStatus::ok)
        fail(std::errc::io_error, "{}: {} did not reach firmware (delivery status {:#x})",
             bus_.name(), to_string(command.opcode()), raw(delivery));
    std::ranges::copy(entry[CommandEntry::output_inline], output.begin());
    slot.output.read(output.subspan(inline_size));

    const auto& out = hw::CommandOut::at(output.data());
    const hw::CommandStatus status = out.get(hw::CommandOut::status);
    if (trace_)
        trace_(hw::trace_line(command.opcode(), command.op_mod(), status));
    if (status != hw::CommandStatus::ok)
        throw CommandError(bus_.name(), command.opcode(), out);
}

void CommandQueue::await(const std::byte* entry, const Command& command) {
    const bool may_work = while_waiting_ && command.opcode() != hw::Command::manage_pages;
    // Whatever ends the wait early leaves the entry and its mailboxes with firmware for good.
    try {
        const bool ended = wait_until(bus_.clock(), command_timeout, [&] {
            if (software_owns(entry))
                return true;
            if (may_work)
                while_waiting_();
            return !check_health();
        });
        if (!ended)
            abandon(fmt::format("firmware did not finish {} in {} s", to_string(command.opcode()),
                                command_timeout.count()));
    } catch (const std::exception& error) {
        abandon(error.what());
    }
    if (abandoned_)
        fail(std::errc::io_error, "{}: {} failed: {}", bus_.name(), to_string(command.opcode()),
             reason_.data());
}

void CommandQueue::while_waiting(std::function<void()> work) {
    const auto lock = bus_.lock();
    while_waiting_ = std::move(work);
}

bool CommandQueue::check_health() {
    const auto lock = bus_.lock();
    if (!abandoned_)
        if (const auto error = health_.check())
            abandon(*error);
    return !abandoned_;
}

void CommandQueue::abandon(std::string_view reason) noexcept {
    const auto lock = bus_.lock();
    if (abandoned_.exchange(true))
        return;
    reason.copy(reason_.data(), reason_.size() - 1);
    log(LogLevel::error, "{}: stopping the adapter: {}", bus_.name(), reason);
    stop_dma();
}

void CommandQueue::stop_dma() noexcept {
    try {
        bus_.function().set_bus_master(false);
    } catch (const std::exception& error) {
        log(LogLevel::error, "{}: cannot turn bus mastering off: {}", bus_.name(), error.what());
    }
}

FirmwareObject::~FirmwareObject() {
    try {
        commands_.run(Command::on(destroy_, number_));
    } catch (const std::exception& error) {
        // Firmware still knows the object's memory, which is about to be freed.
        commands_.abandon(error.what());
    }
}

}  // namespace ibdk::mlx5
