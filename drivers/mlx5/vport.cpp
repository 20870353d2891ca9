#include "drivers/mlx5/vport.hpp"

#include "lib/base/fail.hpp"

#include <bit>

namespace ibdk::mlx5 {
namespace {

using hw::VportContext;
using hw::VportMessage;

Command vport_command(hw::Command command, const Hca& hca, std::uint8_t port,
                      std::uint16_t index = 0) {
    return {command, hw::VportIn()
                         .set(hw::VportIn::port_num, vport_port_num(hca, port))
                         .set(hw::VportIn::index, index)};
}

/// Runs a query whose output is a header and then `count` entries.
template <class Entry>
std::vector<Entry> query_table(Hca& hca, hw::Command command, std::uint8_t port,
                               std::size_t count) {
    std::vector<std::byte> out(sizeof(hw::CommandOut) + count * sizeof(Entry));
    hca.commands().run(vport_command(command, hca, port, hw::VportIn::whole_table), out);
    std::vector<Entry> table(count);
    std::ranges::copy(std::span(out).subspan(sizeof(hw::CommandOut)),
                      std::as_writable_bytes(std::span(table)).begin());
    return table;
}

template <class Register>
Register read_register(Hca& hca, std::uint8_t port, Register request = {}) {
    return hca.commands().access(hw::RegisterAction::read, request.set(Register::local_port, port));
}

/// ibv_mtu and PortInfo:VLCap both count doublings, from 1.
std::uint8_t doublings(unsigned value) noexcept {
    return static_cast<std::uint8_t>(std::bit_width(value));
}

std::uint8_t to_ib_width(std::uint16_t ptys_width) noexcept {
    constexpr std::array<std::uint8_t, 5> widths{1, 16, 2, 4, 8};  // 1x, 2x, 4x, 8x, 12x
    const unsigned bit = std::countr_zero(ptys_width);
    return bit < widths.size() ? widths[bit] : 0;
}

}  // namespace

std::uint8_t vport_port_num(const Hca& hca, std::uint8_t port) noexcept {
    return hca.caps().general.get(hw::HcaCap::num_ports) > 1 ? port : 0;
}

VportContext query_vport(Hca& hca, std::uint8_t port) {
    return hca.commands().run<VportMessage>(
        vport_command(hw::Command::query_hca_vport_context, hca, port))[VportMessage::context];
}

PortState query_vport_state(Hca& hca, std::uint8_t port) {
    const VportContext vport = query_vport(hca, port);
    const auto ptys =
        read_register(hca, port, hw::Ptys().set(hw::Ptys::proto_mask, hw::Ptys::infiniband));
    const auto pmtu = read_register<hw::Pmtu>(hca, port);
    const unsigned vls = read_register<hw::Pvlc>(hca, port).get(hw::Pvlc::vl_hw_cap);

    std::vector<Pkey> pkeys;
    for (const hw::VportPkey& entry : query_table<hw::VportPkey>(
             hca, hw::Command::query_hca_vport_pkey, port, hca.caps().pkey_table_size()))
        pkeys.push_back(entry.get(hw::VportPkey::pkey));
    std::vector<Gid> gids =
        query_table<Gid>(hca, hw::Command::query_hca_vport_gid, port,
                         std::size_t{8} << hca.caps().general.get(hw::HcaCap::gid_table_size));

    const ibv_port_attr attr{
        .state = static_cast<ibv_port_state>(vport.get(VportContext::vport_state)),
        .max_mtu = static_cast<ibv_mtu>(doublings(pmtu.get(hw::Pmtu::max_mtu) / 256)),
        .active_mtu = static_cast<ibv_mtu>(doublings(pmtu.get(hw::Pmtu::oper_mtu) / 256)),
        .gid_tbl_len = static_cast<int>(gids.size()),
        .port_cap_flags = vport.get(VportContext::cap_mask1),
        .bad_pkey_cntr = vport.get(VportContext::pkey_violation_counter),
        .qkey_viol_cntr = vport.get(VportContext::qkey_violation_counter),
        .pkey_tbl_len = static_cast<std::uint16_t>(pkeys.size()),
        .lid = raw(vport.get(VportContext::lid)),
        .sm_lid = raw(vport.get(VportContext::sm_lid)),
        .lmc = vport.get(VportContext::lmc),
        .max_vl_num = doublings(vls == 15 ? 16 : vls),
        .sm_sl = vport.get(VportContext::sm_sl),
        .subnet_timeout = vport.get(VportContext::subnet_timeout),
        .init_type_reply = vport.get(VportContext::init_type_reply),
        .active_width = to_ib_width(ptys.get(hw::Ptys::ib_link_width_oper)),
        .active_speed = static_cast<std::uint8_t>(ptys.get(hw::Ptys::ib_proto_oper)),
        .phys_state = vport.get(VportContext::port_physical_state),
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
        .flags = vport.get(VportContext::grh_required) ? std::uint8_t{IBV_QPF_GRH_REQUIRED}
                                                       : std::uint8_t{0},
        .port_cap_flags2 = static_cast<std::uint16_t>(vport.get(VportContext::cap_mask2)),
    };
    return {attr, PkeyTable(std::move(pkeys)), std::move(gids)};
}

void modify_vport_capabilities(Hca& hca, std::uint8_t port, std::uint32_t set,
                               std::uint32_t clear) {
    const std::uint32_t changeable =
        query_vport(hca, port).get(VportContext::cap_mask1_field_select);
    if (const std::uint32_t fixed = (set | clear) & ~changeable; fixed != 0)
        fail(std::errc::not_supported,
             "{} port {}: firmware does not let capabilities {:#x} change", hca.bus().name(), port,
             fixed);
    VportMessage in;
    in.set(VportMessage::port_num, vport_port_num(hca, port))[VportMessage::context]
        .set(VportContext::cap_mask1, set & ~clear)
        .set(VportContext::cap_mask1_field_select, set | clear);
    hca.commands().run(Command(hw::Command::modify_hca_vport_context, in));
}

}  // namespace ibdk::mlx5
