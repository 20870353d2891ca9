// RMPP segments for an agent that takes requests, awaits a response and is sending a transfer.
//
// An input is a byte that chooses InfiniBand or Omni-Path, then flags and a MAD again and again.
#include "lib/wire/rmpp.hpp"
#include "lib/wire/opa_mad.hpp"
#include "tests/fuzz/fabric.hpp"
#include "tests/fuzz/mad_host.hpp"

namespace ibdk::fuzz {
namespace {

using namespace std::chrono_literals;
using wire::MadHeader;
using wire::RmppHeader;
using wire::RmppType;

constexpr std::uint8_t rmpp_class = UMAD_CLASS_VENDOR_RANGE2_START;

/// Only its headers, which deliver() pads.
Bytes segment(std::uint8_t method, RmppType type, std::uint32_t number, bool last = false) {
    Bytes mad = make_mad(rmpp_class, method);
    mad.resize(wire::VendorHeader::size);
    RmppHeader::at(mad.data())
        .set(RmppHeader::version, UMAD_RMPP_VERSION)
        .set(RmppHeader::type, type)
        .set(RmppHeader::active, true)
        .set(RmppHeader::first, type == RmppType::data && number == 1)
        .set(RmppHeader::last, last)
        .set(RmppHeader::segment_number, number)
        .set(RmppHeader::payload_length, last ? 100 : number + 2);
    return mad;
}

class RmppTarget final : public Target {
public:
    RmppTarget() {
        start_eal();
        hosts_[0].emplace("mlx5");
        hosts_[1].emplace("hfi1");
    }

    std::vector<Seed> seeds() override {
        constexpr unsigned to_transfer = MadHost::answers | 1 << 4;
        std::vector<Seed> seeds;
        for (const unsigned host : {0, 1}) {
            Seed request = Seed().byte(host);
            Seed response = request;
            Seed acks = request;
            for (const std::uint32_t number : {1, 2, 3}) {
                request.byte(0).record(
                    segment(UMAD_METHOD_SET, RmppType::data, number, number == 3));
                response.byte(MadHost::answers)
                    .record(segment(UMAD_METHOD_GET_RESP, RmppType::data, number, number == 3));
                acks.byte(to_transfer)
                    .record(segment(UMAD_METHOD_GET_RESP, RmppType::ack, 2 * number - 1));
            }
            seeds.insert(seeds.end(), {request, response, acks});
            for (const RmppType type : {RmppType::stop, RmppType::abort})
                seeds.push_back(Seed()
                                    .byte(host)
                                    .byte(to_transfer)
                                    .record(segment(UMAD_METHOD_GET_RESP, type, 0)));
        }
        return seeds;
    }

    void run(Input input) override {
        const std::uint8_t choice = input.byte();
        MadHost& host = *hosts_[choice % hosts_.size()];
        exchange(host, input);
        // The receiver forgets its transfers.
        host.run_for(11s);
        require(host.finish(), "the port still answers");
    }

private:
    static void exchange(MadHost& host, Input& input) {
        std::array<unsigned, 2> ends{};
        const auto handler = [&](mad::Agent& agent, std::span<mad::Message> burst) {
            for (const mad::Message& message : burst) {
                if (message.outcome != mad::Outcome::received) {
                    if (message.cookie < ends.size())
                        ++ends[message.cookie];
                    continue;
                }
                // Sends it back, so that its length is put to use.
                message.header().method = UMAD_METHOD_GET_RESP;
                std::ignore = agent.send({message.mad, &message.peer, ends.size()});
            }
            return burst.size();
        };
        mad::Agent agent(host.service(),
                         {.mgmt_class = rmpp_class,
                          .methods = 1U << UMAD_METHOD_GET | 1U << UMAD_METHOD_SET,
                          .oui = UMAD_OPENIB_OUI,
                          .rmpp = true,
                          .follow_redirects = true},
                         handler);

        const mad::Address peer = host.peer();
        Bytes transfer = segment(UMAD_METHOD_SET, RmppType::data, 1);
        transfer.resize(1000);
        MadHeader::at(transfer.data()).set(MadHeader::tid, 1);
        require(agent.send({make_mad(rmpp_class, UMAD_METHOD_GET), &peer, 0, 2000, 1}) &&
                    agent.send({transfer, &peer, 1, 2000, 1}),
                "an idle service takes sends");
        host.run_for(0ms);

        while (!input.empty()) {
            const std::uint8_t flags = input.byte();
            Bytes mad = input.record();
            mad.resize(std::max(mad.size(), MadHeader::size));
            MadHeader::at(mad.data()).set(MadHeader::mgmt_class, rmpp_class);
            host.deliver(flags, mad);
        }
        for (int round = 0; round < 20 && agent.outstanding() != 0; ++round)
            host.run_for(11s);
        require(agent.outstanding() == 0 && ends == std::array{1U, 1U}, "each send ends once");
    }

    std::array<std::optional<MadHost>, 2> hosts_;
};

}  // namespace

std::unique_ptr<Target> rmpp_target() {
    return std::make_unique<RmppTarget>();
}

}  // namespace ibdk::fuzz
