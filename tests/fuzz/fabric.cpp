#include "tests/fuzz/fabric.hpp"

#include <ibdk/eal.hpp>

#include "lib/wire/mad.hpp"
#include "lib/wire/opa_packet.hpp"
#include "sim/core.hpp"
#include "sim/fabric/fabric.hpp"

namespace ibdk::fuzz {

void start_eal() {
    static const Eal* const eal = new Eal({.hugepages = false, .telemetry = false});
    std::ignore = eal;
}

Bytes make_packet(const wire::Route& route, const wire::BaseHeader& base,
                  std::span<const std::byte> payload) {
    Bytes packet(payload.size() + wire::max_packet_size - wire::max_payload_size);
    const wire::PacketBuilder builder(packet.data(), route, base, payload.size());
    std::ranges::copy(payload, builder.payload().begin());
    if (builder.deth() != nullptr)
        builder.deth()
            ->set(wire::Deth::qkey, base.dest_qpn == gsi_qpn ? gsi_qkey : 0)
            .set(wire::Deth::src_qpn, base.dest_qpn);
    packet.resize(builder.bytes().size());
    return packet;
}

Bytes make_mad_packet(wire::Route route, Pkey pkey, std::span<const std::byte> mad) {
    const unsigned mgmt_class = mad.size() > 1 ? std::to_integer<unsigned>(mad[1]) : 0;
    const bool smp =
        mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED || mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
    route.vl = smp ? wire::management_vl : 0;
    return make_packet(route, {.pkey = pkey, .dest_qpn = smp ? smi_qpn : gsi_qpn},
                       mad.first(std::min(mad.size(), wire::max_payload_size)));
}

void inject(sim::Simulation& simulation, std::span<const std::byte> packet, bool is_16b) {
    if (packet.size() < wire::min_packet_size || packet.size() > wire::max_packet_size)
        return;
    const sim::FabricAccess fabric(simulation.core());
    sim::AdapterNode& node = fabric->host(0);
    std::ranges::copy(packet, node.send_buffer());
    if (!node.is_omni_path())
        return node.send(1, packet.size());

    using wire::opa::Lrh16b;
    const std::uint8_t sc = is_16b ? Lrh16b::load(packet.data()).first.get(Lrh16b::First::sc)
                                   : wire::Lrh::at(packet.data()).get(wire::Lrh::vl);
    const std::uint8_t vl = sc == wire::opa::management_sc ? wire::management_vl : 0;
    node.send_omni_path(packet.size() - (is_16b ? 0 : wire::vcrc_size),
                        {.sc = sc, .vl = vl, .bypass = is_16b});
}

void require_no_violation(sim::Simulation& simulation) {
    for (const std::string& violation : simulation.take_violations())
        require(false, "the driver keeps the model's rules: " + violation);
}

}  // namespace ibdk::fuzz
