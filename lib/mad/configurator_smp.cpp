#include "lib/mad/configurator_smp.hpp"

#include "lib/base/fail.hpp"

#include <algorithm>

namespace ibdk::mad {
namespace {

using wire::MadHeader;
using wire::Smp;

constexpr std::uint32_t timeout_ms = 500;
constexpr std::uint32_t retries = 3;

}  // namespace

std::string to_string(const Route& route) {
    std::string text = "0";
    for (const std::uint8_t port : route)
        text += fmt::format(",{}", port);
    return text;
}

SmpClient::SmpClient(Service& service, std::function<void()> progress)
    : service_(service),
      progress_(std::move(progress)),
      agent_(service, {}, [this](Agent& /*agent*/, std::span<Message> messages) {
          outcome_ = messages.back().outcome;
          std::ranges::copy(messages.back().mad.first(mad_size), response_.bytes().begin());
          return messages.size();
      }) {}

bool SmpClient::exchange(std::uint8_t method, const Route& route, std::uint16_t id,
                         std::uint32_t modifier, std::span<const std::byte> data) {
    Smp request;
    request[Smp::header]
        .set(MadHeader::base_version, UMAD_BASE_VERSION)
        .set(MadHeader::mgmt_class, UMAD_CLASS_SUBN_DIRECTED_ROUTE)
        .set(MadHeader::class_version, 1)
        .set(MadHeader::method, method)
        .set(MadHeader::tid, next_tid_++)
        .set(MadHeader::attr_id, id)
        .set(MadHeader::attr_mod, modifier);
    request.set(Smp::hop_count, route.size())
        .set(Smp::dr_slid, permissive_lid)
        .set(Smp::dr_dlid, permissive_lid);
    std::ranges::copy(route, request[Smp::initial_path].begin() + 1);
    std::ranges::copy(data, request[Smp::data].begin());

    const Address directed{.ah = {.dlid = permissive_lid}};
    const Send send{
        .mad = request.bytes(), .to = &directed, .timeout_ms = timeout_ms, .retries = retries};
    bool taken = false;
    outcome_.reset();
    // The transaction ends by itself well before this.
    wait_until(service_.device().clock(), std::chrono::minutes(1), [&] {
        taken = taken || agent_.send(send);
        if (!taken && agent_.refusal() != SendRefusal::busy)
            return true;
        progress_();
        return outcome_.has_value();
    });

    if (outcome_ == Outcome::timed_out)
        return false;
    if (outcome_ != Outcome::answered)
        fail(std::errc::io_error, "{} was not sent: {}", describe(method, route, id, modifier),
             outcome_ ? to_string(*outcome_) : to_string(agent_.refusal()));
    if (const std::uint16_t status = response_.get(Smp::dr_status); status != 0)
        fail(std::errc::io_error, "{} was refused with status {:#06x}",
             describe(method, route, id, modifier), status);
    return true;
}

void SmpClient::insist(std::uint8_t method, const Route& route, std::uint16_t id,
                       std::uint32_t modifier, std::span<const std::byte> data) {
    if (!exchange(method, route, id, modifier, data))
        fail(std::errc::timed_out, "{} got no response; an M_Key may protect that port",
             describe(method, route, id, modifier));
}

std::string SmpClient::describe(std::uint8_t method, const Route& route, std::uint16_t id,
                                std::uint32_t modifier) const {
    return fmt::format("{}: the {} of attribute {:#06x}, modifier {:#x}, along route {}",
                       service_.device().info().name, method == UMAD_METHOD_SET ? "Set" : "Get", id,
                       modifier, to_string(route));
}

}  // namespace ibdk::mad
