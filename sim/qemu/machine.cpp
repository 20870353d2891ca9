#include "sim/qemu/machine.hpp"

#include "lib/base/fail.hpp"
#include "sim/core.hpp"

#include <algorithm>
#include <cerrno>

namespace ibdk::sim::qemu {
namespace {

constexpr unsigned first_slot = 0x10;
constexpr std::string_view qemu_program = "qemu-system-x86_64";

std::vector<std::string> base_arguments(const MachineOptions& options, int initramfs) {
    const std::pair<std::string_view, std::string> settings[] = {
        {"-accel", "tcg"},
        // Five-level paging only makes emulated page walks longer.
        {"-cpu", "max,la57=off"},
        {"-smp", std::to_string(options.cpus)},
        {"-m", std::to_string(options.memory_mib)},
        {"-object",
         fmt::format("memory-backend-memfd,id=ram,share=on,size={}M", options.memory_mib)},
        {"-machine", "q35,memory-backend=ram,sata=off,smbus=off,usb=off,smm=off,vmport=off"},
        // Messages are injected as plain writes, which a remapping IOMMU would refuse.
        {"-device", "intel-iommu,intremap=off,aw-bits=48"},
        {"-display", "none"},
        {"-kernel", options.kernel},
        {"-initrd", fmt::format("/proc/self/fd/{}", initramfs)},
        {"-append", "console=ttyS0 intel_iommu=on " + options.kernel_arguments},
        {"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"},
        {"-serial", "chardev:console"},
        {"-device", "virtio-serial-pci,max_ports=2"},
        {"-device", "virtserialport,chardev=port"},
        {"-object", "qtest,id=chipset,chardev=qtest,log=none"},
    };
    std::vector<std::string> arguments{std::string(qemu_program), "-nodefaults", "-no-user-config",
                                       "-no-reboot"};
    for (const auto& [option, value] : settings)
        arguments.insert(arguments.end(), {std::string(option), value});
    if (options.icount)
        arguments.insert(arguments.end(), {"-icount", "shift=0,sleep=off"});
    return arguments;
}

timespec to_timespec(Clock::Duration duration) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
    return {.tv_sec = seconds.count(), .tv_nsec = (duration - seconds).count()};
}

}  // namespace

Machine::Machine(const MachineOptions& options, FileDescriptor initramfs, Simulation& simulation,
                 std::span<const NodeId> hosts)
    : simulation_(simulation),
      icount_(options.icount),
      arguments_(base_arguments(options, initramfs.get())),
      messages_(connect()),
      console_(connect_chardev("console")),
      port_(connect_chardev("port")),
      chipset_(connect_chardev("qtest")) {
    if (hosts.size() > max_adapters)
        reject("a guest takes at most {} adapters, not {}", max_adapters, hosts.size());
    const int output = inherited_.front().get();
    for (const NodeId host : hosts) {
        const unsigned slot = first_slot + adapters_.size();
        adapters_.push_back(std::make_unique<ProxyDevice>(connect(), simulation.core().attach(host),
                                                          slot, chipset_));
        arguments_.insert(arguments_.end(),
                          {"-device", ProxyDevice::qemu_option(slot, inherited_.back().get())});
    }
    inherited_.push_back(std::move(initramfs));
    try {
        qemu_.emplace(arguments_, output, inherited_);
    } catch (const Error& error) {
        if (error.code() != std::errc::no_such_file_or_directory)
            throw;
        fail(error.code(), "{} is not on PATH: install the package qemu-system-x86", qemu_program);
    }
    inherited_.clear();
}

FileDescriptor Machine::connect() {
    SocketPair pair;
    inherited_.push_back(std::move(pair.theirs));
    return std::move(pair.ours);
}

FileDescriptor Machine::connect_chardev(std::string_view id) {
    FileDescriptor ours = connect();
    arguments_.insert(arguments_.end(),
                      {"-chardev", fmt::format("socket,id={},fd={}", id, inherited_.back().get())});
    return ours;
}

std::string Machine::pci_address(unsigned adapter) {
    return fmt::format("0000:00:{:02x}.0", first_slot + adapter);
}

bool Machine::step() {
    if (chipset_.reading_iommu())
        return false;
    for (const auto& adapter : adapters_)
        adapter->forget_translations();
    return simulation_.step();
}

void Machine::finish_work() {
    // A model may be kept busy for ever, as by retries without limit.
    constexpr unsigned most_steps = 100'000;
    for (unsigned steps = 0; steps < most_steps && step(); ++steps) {
    }
}

void Machine::run_once(std::span<pollfd> others, Clock::Duration longest) {
    const bool stepping = !chipset_.reading_iommu();
    if (step())
        longest = {};
    else if (stepping)
        longest = std::clamp(simulation_.next_timer() - simulation_.clock().now(),
                             Clock::Duration{}, longest);

    watched_.assign(others.begin(), others.end());
    watched_.push_back({.fd = stepping ? simulation_.cable_descriptor() : -1, .events = POLLIN});
    const std::size_t first_served = watched_.size();
    watched_.insert(watched_.end(), {messages_.interest(), chipset_.interest()});
    for (const auto& adapter : adapters_)
        watched_.push_back(adapter->interest());
    const timespec timeout = to_timespec(longest);
    if (ppoll(watched_.data(), watched_.size(), &timeout, nullptr) < 0 && errno != EINTR)
        fail_errno("cannot wait for QEMU");

    std::copy_n(watched_.begin(), others.size(), others.begin());
    auto ready = [next = first_served, this]() mutable { return watched_[next++].revents != 0; };
    if (ready())
        messages_.exchange();
    if (ready())
        chipset_.serve();
    for (const auto& adapter : adapters_) {
        if (ready())
            adapter->serve([this] {
                if (icount_)
                    finish_work();
            });
    }
}

}  // namespace ibdk::sim::qemu
