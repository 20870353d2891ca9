// The mlx5 adapter behind ibdk::Device.
#include "drivers/mlx5/driver.hpp"

#include "drivers/mlx5/port.hpp"
#include "drivers/mlx5/qp.hpp"
#include "lib/base/fail.hpp"

#include <deque>

namespace ibdk::mlx5 {
namespace {

class Xrcd final : public XrcDomain, public std::enable_shared_from_this<Xrcd> {
public:
    explicit Xrcd(Qp::Owner owner)
        : owner_(std::move(owner)),
          xrcd_(hca().commands(), Command::on(hw::Command::alloc_xrcd), hw::Command::dealloc_xrcd) {
    }

    Hca& hca() const noexcept { return owner_.hca; }
    std::uint32_t number() const noexcept { return xrcd_.number(); }

private:
    std::shared_ptr<QueuePair> do_create_receive_qp() override {
        return std::make_shared<Qp>(owner_, QpConfig{.type = QpType::xrc_receive},
                                    shared_from_this(), number());
    }

    Qp::Owner owner_;
    FirmwareObject xrcd_;
};

bool concerns_a_port(const Event& event) noexcept {
    switch (event.type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER: return true;
    default: return false;
    }
}

class Device final : public ibdk::Device {
public:
    Device(std::unique_ptr<pci::Function> function, const DeviceOptions& options)
        : hca_(std::make_shared<Hca>(std::move(function), options)), placeholders_(hca_) {
        const std::uint8_t port_count = hca_->caps().general.get(hw::HcaCap::num_ports);
        if (port_count == 0)
            fail(std::errc::io_error, "{}: firmware reports no port", hca_->bus().name());
        for (std::uint8_t number = 1; number <= port_count; ++number)
            ports_.emplace_back(*hca_, number).refresh();
        describe();
    }

    Clock& clock() const noexcept override { return hca_->bus().clock(); }

    std::shared_ptr<ProtectionDomain> create_pd() override { return std::make_shared<Pd>(hca_); }

    void set_node_description(std::string_view text) override {
        hw::NodeDesc description;
        const auto room = description[hw::NodeDesc::text];
        if (text.size() > room.size())
            reject("the node description has {} bytes, and {} fit", text.size(), room.size());
        std::ranges::copy(std::as_bytes(std::span(text)), room.begin());
        hca_->commands().access(hw::RegisterAction::write, description);
    }

    std::vector<std::pair<std::string, std::uint64_t>> counters() override {
        const auto lock = hca_->bus().lock();
        return {{"firmware_commands", hca_->commands().commands_run()},
                {"firmware_pages", hca_->pages_lent()},
                {"uar_pages", hca_->uars().pages()},
                {"issi", hca_->issi()}};
    }

private:
    void describe() {
        pci::Function& function = hca_->bus().function();
        const auto adapter =
            hca_->commands().run<hw::QueryAdapterOut>(Command::on(hw::Command::query_adapter));
        const auto psid = adapter[hw::QueryAdapterOut::psid];
        const auto* board_id = reinterpret_cast<const char*>(psid.data());
        const auto [node_guid, system_image_guid] = ports_.front().query_node_guids();
        constexpr unsigned revision_offset = 0x08;
        info_ = {
            .name = hca_->bus().name(),
            .driver = "mlx5",
            .product = std::string(product_name(function.vendor_id(), function.device_id())),
            .board_id = {board_id, strnlen(board_id, psid.size())},
            .firmware = hca_->firmware_version(),
            .vendor_id = function.vendor_id(),
            .device_id = function.device_id(),
            .revision = static_cast<std::uint8_t>(function.read_config(revision_offset, 1)),
            .node_guid = node_guid,
            .system_image_guid = system_image_guid,
            .numa_node = hca_->bus().numa_node(),
            .port_count = static_cast<std::uint8_t>(ports_.size()),
            .blueflame = hca_->uars().blueflame(),
            .doorbell = hca_->uars().description(),
            .capabilities = hca_->capabilities(),
            .limits = to_limits(hca_->caps()),
        };
        info_.capabilities.smi = std::ranges::all_of(ports_, &Port::has_smi);
    }

    Qp::Owner as_owner() { return {shared_from_this(), *hca_, placeholders_, events_}; }

    ibdk::Port& do_port(std::uint8_t number) noexcept override { return ports_[number - 1]; }

    std::shared_ptr<CompletionQueue> do_create_cq(std::uint32_t min_entries) override {
        return std::make_shared<Cq>(hca_, min_entries);
    }

    std::shared_ptr<SharedReceiveQueue> do_create_srq(const SrqConfig& config) override {
        auto pd = own<Pd>(*hca_, config.pd, "create SRQ: the protection domain");
        if (const auto xrcd = own<Xrcd>(*hca_, config.xrcd, "create SRQ: the XRC domain"))
            return std::make_shared<Srq>(config, std::move(pd), true, xrcd->number(),
                                         own<Cq>(*hca_, config.cq, "create SRQ: the CQ"));
        // Its context names placeholders, so it keeps their owner alive.
        return std::make_shared<Srq>(
            config, std::move(pd), false, placeholders_.srq_xrcd.number(),
            std::shared_ptr<Cq>(shared_from_this(), placeholders_.cq.get()));
    }

    std::shared_ptr<QueuePair> do_create_qp(const QpConfig& config) override {
        return std::make_shared<Qp>(as_owner(), config);
    }

    std::shared_ptr<XrcDomain> do_create_xrcd() override {
        return std::make_shared<Xrcd>(as_owner());
    }

    std::vector<Event> do_poll_events() override {
        std::vector<Event> events;
        try {
            collect_events(events);
        } catch (const Error& error) {
            // Without its ports' state or its pages, nothing that the adapter does can be trusted.
            hca_->commands().abandon(error.what());
        }
        if (hca_->commands().abandoned() && !fatal_reported_.exchange(true))
            events.push_back({IBV_EVENT_DEVICE_FATAL, 0});
        return events;
    }

    void collect_events(std::vector<Event>& events) {
        for (const hw::Eqe& eqe : hca_->take_events()) {
            if (eqe.get(hw::Eqe::type) == hw::EventType::internal_error)
                hca_->commands().abandon("firmware reported an internal error");
            else if (const std::optional<Event> event = events_.decode(eqe))
                events.push_back(*event);
        }
        events_.take_raised(events);

        for (Port& port : ports_) {
            const bool reported = std::ranges::any_of(events, [&](const Event& event) {
                return concerns_a_port(event) && event.number == port.number();
            });
            if (!port.take_stale() && !reported)
                continue;
            const ibv_port_attr before = port.state()->attr;
            const ibv_port_attr after = port.refresh()->attr;
            if (before.sm_lid != after.sm_lid || before.sm_sl != after.sm_sl)
                events.push_back({IBV_EVENT_SM_CHANGE, port.number()});
        }
    }

    std::shared_ptr<Hca> hca_;
    Placeholders placeholders_;
    std::deque<Port> ports_;
    EventDecoder events_;
    std::atomic<bool> fatal_reported_ = false;
};

}  // namespace

std::string_view product_name(std::uint16_t vendor_id, std::uint16_t device_id) noexcept {
    if (vendor_id != hw::vendor_id)
        return {};
    switch (device_id) {
    case 0x1011: return "Connect-IB";
    case 0x1013: return "ConnectX-4";
    case 0x1017: return "ConnectX-5";
    case 0x1019: return "ConnectX-5 Ex";
    case 0x101b: return "ConnectX-6";
    case 0x1021: return "ConnectX-7";
    default: return {};
    }
}

std::shared_ptr<ibdk::Device> open(std::unique_ptr<pci::Function> function,
                                   const DeviceOptions& options) {
    return std::make_shared<Device>(std::move(function), options);
}

}  // namespace ibdk::mlx5
