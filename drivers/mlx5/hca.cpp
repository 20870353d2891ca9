#include "drivers/mlx5/hca.hpp"

#include "lib/base/log.hpp"

#include <algorithm>
#include <utility>

namespace ibdk::mlx5 {
namespace {

using enum hw::EventType;

/// Page requests share the queue with the rest: it is emptied even while a command is awaited,
/// so they never wait behind other events.
constexpr std::array async_events{
    path_mig,        comm_est,        sq_drained,   cq_error,     wq_catas_error,
    path_mig_failed, internal_error,  port_change,  page_request, wq_inval_req_error,
    wq_access_error, srq_catas_error, srq_last_wqe, srq_limit};
constexpr unsigned log_async_eq_size = 12;
constexpr unsigned log_completion_eq_size = 8;

/// For the adapter's management tools only, so a refusal does not matter.
void announce_driver(CommandQueue& commands) {
    hw::SetDriverVersionIn in;
    std::ranges::copy(std::as_bytes(std::span("Linux,ibdk," IBDK_VERSION)),
                      in[hw::SetDriverVersionIn::driver_version].begin());
    try {
        commands.run(Command(hw::Command::set_driver_version, in));
    } catch (const CommandError& error) {
        log(LogLevel::info, "{}", error.what());
    }
}

}  // namespace

Hca::Hca(std::unique_ptr<pci::Function> function, const DeviceOptions& options)
    : bus_(std::move(function)),
      segment_(bus_),
      commands_(bus_, segment_, options.trace),
      records_(bus_),
      enabled_(commands_, Command::on(hw::Command::enable_hca), hw::Command::disable_hca),
      issi_(negotiate_issi(commands_)),
      pages_(bus_, commands_),
      initialized_(commands_, prepare_init(), hw::Command::teardown_hca),
      caps_(query_capabilities(commands_)),
      capabilities_(to_capabilities(caps_)),
      rates_(caps_.general.get(hw::HcaCap::stat_rate_support)),
      uars_(bus_, commands_, caps_.general, options.doorbell),
      completion_eq_(bus_, commands_, uars_.common(), log_completion_eq_size, {}),
      async_eq_(bus_, commands_, uars_.common(), log_async_eq_size, async_events) {
    if (caps_.general.get(hw::HcaCap::driver_version))
        announce_driver(commands_);
    // A command may need pages that firmware asks for only once it has started (inferred).
    commands_.while_waiting([this] { drain_events(); });
}

Hca::~Hca() {
    commands_.while_waiting(nullptr);
}

/// Everything between choosing the ISSI and INIT_HCA.
Command Hca::prepare_init() {
    pages_.satisfy(hw::PageStage::boot);
    choose_capabilities(commands_, bus_.name());
    pages_.satisfy(hw::PageStage::init);
    return {hw::Command::init_hca, hw::InitHcaIn()};
}

void Hca::drain_events() {
    while (const std::optional<hw::Eqe> eqe = async_eq_.poll()) {
        if (eqe->get(hw::Eqe::type) == page_request)
            pages_.serve(eqe->get(hw::Eqe::page_function_id), eqe->get(hw::Eqe::num_pages));
        else
            events_.push_back(*eqe);
    }
}

std::vector<hw::Eqe> Hca::take_events() {
    const auto lock = bus_.lock();
    if (commands_.check_health())
        drain_events();
    return std::exchange(events_, {});
}

}  // namespace ibdk::mlx5
