#include "drivers/mlx5/port.hpp"

#include "drivers/mlx5/host_pma.hpp"
#include "drivers/mlx5/vport.hpp"
#include "lib/base/fail.hpp"
#include "lib/driver/sma_query.hpp"

#include <algorithm>

namespace ibdk::mlx5 {
namespace {

using wire::MadHeader;

constexpr std::uint8_t first_mellanox_class = 0x09;
constexpr std::uint8_t second_mellanox_class = 0x0a;

bool is_smp(const MadHeader& header) noexcept {
    const std::uint8_t mgmt_class = header.get(MadHeader::mgmt_class);
    return mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED || mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
}

}  // namespace

Port::Port(Hca& hca, std::uint8_t number)
    : ibdk::Port(number),
      hca_(hca),
      is_virtual_(hca.caps().general.get(hw::HcaCap::ib_virt)),
      has_smi_(!is_virtual_ || query_vport(hca, number).get(hw::VportContext::has_smi)) {}

std::pair<Guid, Guid> Port::query_node_guids() {
    if (is_virtual_) {
        const hw::VportContext vport = query_vport(hca_, number());
        return {vport.get(hw::VportContext::node_guid),
                vport.get(hw::VportContext::system_image_guid)};
    }
    const wire::NodeInfo info = driver::query_node_info(*this);
    return {info.get(wire::NodeInfo::node_guid), info.get(wire::NodeInfo::system_image_guid)};
}

PortState Port::do_query() {
    PortState state = is_virtual_ ? query_vport_state(hca_, number())
                                  : driver::query_port_state(*this, hca_.caps().pkey_table_size());
    state.attr.max_msg_sz = 1U << hca_.caps().general.get(hw::HcaCap::log_max_msg);
    return state;
}

void Port::modify_capabilities(std::uint32_t set, std::uint32_t clear) {
    if (is_virtual_) {
        modify_vport_capabilities(hca_, number(), set, clear);
    } else {
        // The register takes the whole mask, so nobody may change it between the two commands.
        const auto lock = hca_.bus().lock();
        const std::uint32_t mask = (do_query().attr.port_cap_flags | set) & ~clear;
        hca_.commands().access(
            hw::RegisterAction::write,
            hw::Pcap().set(hw::Pcap::local_port, number()).set(hw::Pcap::capability_mask, mask));
    }
    refresh();
}

/// The same choice as Linux's mlx5_ib_process_mad().
bool Port::is_for_firmware(const MadHeader& header) const noexcept {
    const std::uint8_t method = header.get(MadHeader::method);
    const bool get_or_set = method == UMAD_METHOD_GET || method == UMAD_METHOD_SET;
    if (is_smp(header))
        return has_smi_ && (get_or_set || method == UMAD_METHOD_TRAP_REPRESS) &&
               header.get(MadHeader::attr_id) != UMAD_SM_ATTR_SM_INFO;
    switch (header.get(MadHeader::mgmt_class)) {
    case UMAD_CLASS_PERF_MGMT:
    case UMAD_CLASS_CONG_MGMT:
    case first_mellanox_class:
    case second_mellanox_class: return get_or_set;
    default: return false;
    }
}

MadVerdict Port::process_mad(std::span<const std::byte> mad, std::span<std::byte> reply,
                             const WorkCompletion* arrival, std::span<const std::byte> /*grh*/) {
    if (mad.size() < wire::mad_size || reply.size() < wire::mad_size)
        reject("process MAD: a MAD and its reply have {} bytes each", wire::mad_size);
    const MadHeader header = MadHeader::at(mad.data());  // a copy: the reply may overwrite it
    const std::uint8_t method = header.get(MadHeader::method);
    const std::uint8_t mgmt_class = header.get(MadHeader::mgmt_class);
    if (method == UMAD_METHOD_TRAP && arrival != nullptr && arrival->slid == Lid{0})
        return MadVerdict::consumed;
    if (!is_for_firmware(header))
        return MadVerdict::declined;

    if (mgmt_class == UMAD_CLASS_PERF_MGMT && method == UMAD_METHOD_GET &&
        hca_.caps().general.get(hw::HcaCap::vport_counters)) {
        if (const auto answer = answer_pma_get(hca_, number(), wire::PerfMad::at(mad.data()))) {
            std::ranges::copy(answer->bytes(), reply.begin());
            return MadVerdict::replied;
        }
    }

    using In = hw::MadIfcIn;
    In in;
    std::ranges::copy(mad.first(wire::mad_size), in.set(In::port, number())[In::mad].begin());
    hw::MadIfcOut out;
    try {
        out = hca_.commands().run<hw::MadIfcOut>(Command(
            hw::Command::mad_ifc, in, arrival != nullptr ? 0 : In::ignore_mkey | In::ignore_bkey));
    } catch (const CommandError&) {
        // Firmware refuses what must go unanswered, such as a wrong M_Key. Anyone can send that.
        if (arrival == nullptr)
            throw;
        return MadVerdict::consumed;
    }
    if (method == UMAD_METHOD_TRAP_REPRESS)
        return MadVerdict::consumed;

    if (is_smp(header) && method == UMAD_METHOD_SET &&
        header.get(MadHeader::attr_id) == UMAD_SM_ATTR_PORT_INFO)
        stale_ = true;
    std::ranges::copy(out[hw::MadIfcOut::mad], reply.begin());
    if (mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE)
        wire::Smp::at(reply.data()).set(wire::Smp::returning, true);
    return MadVerdict::replied;
}

}  // namespace ibdk::mlx5
