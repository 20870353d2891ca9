// MADs for the agents of each driver, for the SA client, and for the simulated fabric's agents.
//
// An input is a chip, or the one after the last for a fabric without any, then flags and a MAD
// again and again. In the fabric the flags are the destination's LID.
#include <ibdk/sa.hpp>

#include "lib/wire/opa_mad.hpp"
#include "lib/wire/sa.hpp"
#include "tests/fuzz/fabric.hpp"
#include "tests/fuzz/mad_host.hpp"

namespace ibdk::fuzz {
namespace {

using namespace std::chrono_literals;
using wire::MadHeader;

/// Asks for one of everything, in the order of `sa_attributes`, and counts the results.
class SaTrial {
public:
    explicit SaTrial(MadHost& host) : client_(host.service()) {
        const auto count = [this](const sa::Status&, auto /*records*/) { ++results_; };
        queries_ = {client_.paths({}, count), client_.nodes({}, count), client_.groups({}, count)};
        registrations_ = {client_.join({.mgid = {0xff, 0x12}}, [](auto&, auto&) {}),
                          client_.subscribe(0xffff, [](auto&) {})};
        host.also_poll = [this] { return client_.poll(); };
        host.run_for(0ms);
    }

    void finish() {
        for (const sa::QueryId query : queries_)
            client_.cancel(query);
        client_.poll();
        require(results_ == queries_.size(), "each query ends once");
    }

private:
    sa::Client client_;
    std::vector<sa::QueryId> queries_;
    std::vector<sa::Registration> registrations_;
    std::size_t results_ = 0;
};

constexpr std::array<std::uint16_t, 5> sa_attributes{
    UMAD_SA_ATTR_PATH_REC, UMAD_SA_ATTR_NODE_REC, UMAD_SA_ATTR_MCMEMBER_REC,
    UMAD_SA_ATTR_MCMEMBER_REC, UMAD_ATTR_INFORM_INFO};
constexpr std::uint8_t with_sa_client = 0x80;

class MadTarget final : public Target {
public:
    MadTarget() { start_eal(); }

    std::vector<Seed> seeds() override {
        std::vector<Seed> seeds;
        for (unsigned chip = 0; chip <= chips.size(); ++chip) {
            for (const std::uint8_t method : {UMAD_METHOD_GET, UMAD_METHOD_SET})
                add_agent_seeds(seeds, chip, method);
        }
        for (unsigned query = 0; query < sa_attributes.size(); ++query) {
            const bool table = query < 3;
            Bytes mad = make_mad(UMAD_CLASS_SUBN_ADM,
                                 table ? +UMAD_SA_METHOD_GET_TABLE_RESP : +UMAD_METHOD_GET_RESP,
                                 sa_attributes[query]);
            wire::SaHeader::at(mad.data()).set(wire::SaHeader::attribute_offset, 14);
            seeds.push_back(
                Seed().byte(with_sa_client).byte(MadHost::answers | query << 4).record(mad));
        }
        seeds.push_back(
            Seed()
                .byte(with_sa_client)
                .byte(0)
                .record(make_mad(UMAD_CLASS_SUBN_ADM, UMAD_METHOD_REPORT, UMAD_ATTR_NOTICE)));
        return seeds;
    }

    void run(Input input) override {
        const std::uint8_t choice = input.byte();
        const std::size_t chip = choice % (chips.size() + 1);
        if (chip == chips.size())
            return run_fabric(input);

        std::optional<MadHost>& host = hosts_[chip];
        if (!host)
            host.emplace(chips[chip]);
        std::optional<SaTrial> sa;
        if ((choice & with_sa_client) != 0)
            sa.emplace(*host);
        while (!input.empty()) {
            const std::uint8_t flags = input.byte();
            host->deliver(flags, input.record());
        }
        if (sa)
            sa->finish();
        sa.reset();
        // Bring-up takes as long as a hundred inputs, but what a Set has changed lasts until then.
        if (!host->finish() || ++runs_[chip] % 500 == 0)
            host.reset();
    }

private:
    static void add_agent_seeds(std::vector<Seed>& seeds, unsigned chip, std::uint8_t method) {
        const bool fabric = chip == chips.size();
        const bool omni_path = !fabric && chips[chip] == std::string_view("hfi1");
        const auto add = [&](std::uint8_t mgmt_class, std::uint16_t attribute) {
            Bytes mad = make_mad(mgmt_class, method, attribute);
            if (omni_path)
                MadHeader::at(mad.data())
                    .set(MadHeader::base_version, wire::opa::version)
                    .set(MadHeader::class_version, wire::opa::version)
                    .set(MadHeader::attr_mod, wire::opa::one_block);
            const bool directed = mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
            if (directed) {
                wire::Smp& smp = wire::Smp::at(mad.data());
                smp.set(wire::Smp::hop_count, 1).set(wire::Smp::hop_pointer, 1);
                smp.set(wire::Smp::dr_slid, permissive_lid).set(wire::Smp::dr_dlid, permissive_lid);
            }
            const unsigned switch_lid = 4;
            seeds.push_back(Seed()
                                .byte(chip)
                                .byte(!fabric    ? 0
                                      : directed ? 0xff
                                                 : switch_lid)
                                .record(mad));
        };
        add(UMAD_CLASS_SUBN_DIRECTED_ROUTE, UMAD_SM_ATTR_NODE_INFO);
        for (std::uint16_t attribute = UMAD_SM_ATTR_NODE_DESC; attribute <= 0x20; ++attribute)
            add(UMAD_CLASS_SUBN_LID_ROUTED, attribute);
        for (std::uint16_t attribute = 0x80; omni_path && attribute <= 0x8a; ++attribute)
            add(UMAD_CLASS_SUBN_LID_ROUTED, attribute);
        for (const std::uint16_t attribute : {0x01, 0x12, 0x15, 0x16, 0x1d, 0x40, 0x41, 0x42, 0x43})
            add(UMAD_CLASS_PERF_MGMT, attribute);
    }

    static void run_fabric(Input& input) {
        sim::Simulation simulation = sim::Simulation::from_list("mlx5,mlx4");
        simulation.configure_subnet();
        while (!input.empty()) {
            const std::uint8_t lid = input.byte();
            Bytes mad = input.record();
            mad.resize(mad::mad_size);
            const wire::Route route{lid == 0xff ? permissive_lid : Lid{lid},
                                    lid == 0xff ? permissive_lid : simulation.lid({0})};
            inject(simulation, make_mad_packet(route, default_pkey, mad));
            for (int round = 0; simulation.step(); ++round)
                require(round < 10'000, "the fabric comes to rest");
        }
    }

    std::array<std::optional<MadHost>, chips.size()> hosts_;
    std::array<unsigned, chips.size()> runs_{};
};

}  // namespace

std::unique_ptr<Target> mad_target() {
    return std::make_unique<MadTarget>();
}

}  // namespace ibdk::fuzz
