// A host of one simulation, plugged into the fabric of another.

#include "lib/base/file_descriptor.hpp"
#include "tests/fabric/test_host.hpp"
#include "tests/support/throws.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <future>

namespace ibdk::test {
namespace {

using namespace std::chrono_literals;
using sim::Simulation;
using testing::ElementsAre;
using testing::SizeIs;
using wire::LinkState;
using wire::PortInfo;

class Cable : public ConfiguredSwitches {
protected:
    Cable() {
        sockaddr_un address{.sun_family = AF_UNIX};
        path_.path().copy(address.sun_path, sizeof address.sun_path - 1);
        ::unlink(address.sun_path);
        EXPECT_EQ(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address),
                  0);
        EXPECT_EQ(::listen(listener_.get(), 4), 0);
    }

    /// The handshake waits for an answer, so it gets a thread while this one serves.
    Simulation plug(Simulation& fabric, const std::string& host) {
        auto plugged = std::async(std::launch::async, [&] {
            return Simulation::plugged_into(path_.path(), std::span(&host, 1));
        });
        fabric.accept_cable(::accept(listener_.get(), nullptr, nullptr));
        while (plugged.wait_for(1ms) != std::future_status::ready)
            fabric.step();
        Simulation remote = plugged.get();
        exchange(fabric, remote);
        return remote;
    }

    static void exchange(Simulation& one, Simulation& other) {
        for (int quiet = 0; quiet < 2;) {
            const bool worked = one.step();
            quiet = other.step() || worked ? 0 : quiet + 1;
        }
    }

    /// Does what a subnet manager on `a` would for the link of `d`, which is in Init.
    void activate(Simulation& remote) {
        for (const LinkState state : {LinkState::armed, LinkState::active}) {
            wire::Smp smp = make_smp(UMAD_METHOD_SET, UMAD_SM_ATTR_PORT_INFO);
            (data_of<PortInfo>(smp) = editable_port_info(remote, {0}))
                .set(PortInfo::master_sm_lid, a_lid)
                .set(PortInfo::port_state, state);
            a.post(smp, d_lid);
            exchange(simulation, remote);
            set_port_info(
                simulation, {right, 2},
                editable_port_info(simulation, {right, 2}).set(PortInfo::port_state, state));
        }
        exchange(simulation, remote);
    }

    LinkState switch_side() { return port_info(simulation, {right, 2}).get(PortInfo::port_state); }

private:
    ScratchFile path_;
    FileDescriptor listener_{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
};

TEST_F(Cable, TheNewcomerIsTheHostAndItsLinkTrainsAnew) {
    Simulation remote = plug(simulation, "d");

    EXPECT_THAT(remote.hosts(), ElementsAre(0));
    EXPECT_EQ(remote.describe(0).guid, simulation.describe(d_id).guid);
    EXPECT_EQ(remote.describe(0).port_count, 2);
    EXPECT_EQ(remote.lid({0}), d_lid);
    EXPECT_EQ(port_info(remote, {0}).get(PortInfo::port_state), LinkState::init);
    EXPECT_EQ(switch_side(), LinkState::init);
    EXPECT_EQ(simulation.inactive_ports(a_id), 2U);
    EXPECT_FALSE(a.traps().empty());

    activate(remote);
    EXPECT_EQ(port_info(remote, {0}).get(PortInfo::port_state), LinkState::active);
    EXPECT_EQ(simulation.inactive_ports(a_id), 0U);
}

TEST_F(Cable, ABurstCrossesInOrderInBothDirections) {
    Simulation remote = plug(simulation, "d");
    activate(remote);
    TestHost d(remote, 0);
    constexpr unsigned count = 1000;
    for (unsigned psn = 0; psn < count; ++psn) {
        b.post({.dlid = d_lid, .psn = psn, .size = 4096});
        d.post({.dlid = b_lid, .psn = psn, .size = 4096});
    }
    EXPECT_TRUE(d.node.congested(1));
    exchange(simulation, remote);

    EXPECT_FALSE(d.node.congested(1));
    for (const TestHost* host : {&b, &d}) {
        ASSERT_THAT(host->received, SizeIs(count));
        for (unsigned psn = 0; psn < count; ++psn)
            ASSERT_EQ(host->received[psn].view().bth().get(wire::Bth::psn), psn);
    }
}

TEST_F(Cable, AProcessThatStopsReadingHoldsNobodyUp) {
    Simulation remote = plug(simulation, "d");
    activate(remote);
    for (int i = 0; i < 10'000; ++i)
        b.send({.dlid = d_lid, .size = 4096});

    EXPECT_GT(simulation.drop_count(sim::DropReason::congestion), 0U);
    b.send({.dlid = c_lid});
    EXPECT_THAT(c.received, SizeIs(1));
}

TEST_F(Cable, EitherSideCanTakeTheLinkDown) {
    Simulation remote = plug(simulation, "d");
    const TestHost d(remote, 0);

    simulation.set_link({d_id}, false);
    exchange(simulation, remote);
    EXPECT_EQ(d.node.port(1).state(), LinkState::down);

    remote.set_link({0}, false);
    simulation.set_link({d_id}, true);
    exchange(simulation, remote);
    EXPECT_EQ(switch_side(), LinkState::down);

    remote.set_link({0}, true);
    exchange(simulation, remote);
    EXPECT_EQ(switch_side(), LinkState::init);
    EXPECT_EQ(d.node.port(1).state(), LinkState::init);
}

TEST_F(Cable, TheIdleHostReturnsWhenTheProcessGoes) {
    {
        Simulation remote = plug(simulation, "d");
        activate(remote);
        EXPECT_THAT([&] { simulation.open(d_id); }, throws_error("in use"));
    }
    settle(simulation);

    EXPECT_EQ(switch_side(), LinkState::init);
    EXPECT_TRUE(a.ask(make_smp(UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO), d_lid));
    EXPECT_EQ(plug(simulation, "d").lid({0}), d_lid);
}

TEST_F(Cable, TheLinkGoesDownWithTheFabric) {
    std::optional<Simulation> fabric = load(netlist);
    Simulation remote = plug(*fabric, "a");
    fabric.reset();
    settle(remote);
    EXPECT_EQ(port_info(remote, {0}).get(PortInfo::port_state), LinkState::down);
}

TEST_F(Cable, OnlyAFreeHostIsGranted) {
    EXPECT_THAT([&] { plug(simulation, "a"); }, throws_error("\"a\" is in use"));
    EXPECT_THAT([&] { plug(simulation, "left"); }, throws_error("is a switch"));
    EXPECT_THAT([&] { plug(simulation, "nobody"); }, throws_error("no node"));

    const Simulation remote = plug(simulation, "");
    EXPECT_EQ(remote.describe(0).description, "d");
    EXPECT_THAT([&] { plug(simulation, ""); }, throws_error("every host of the fabric is in use"));
}

TEST_F(Cable, WithNoFabricTheErrorSaysHowToStartOne) {
    const ScratchFile no_socket;
    const std::string host;
    EXPECT_THAT([&] { Simulation::plugged_into(no_socket.path(), std::span(&host, 1)); },
                throws_error("ibdk-serve"));
}

TEST_F(Cable, APeerThatTalksNonsenseIsCutOff) {
    using namespace std::string_view_literals;
    constexpr std::string_view hello = "\1\1\0\1d"sv;
    // Half a header, a length past the end, a port without a cable, and too short a packet.
    for (const std::string_view nonsense :
         {"\6\1"sv, "\6\1\xff\xff"sv, "\5\2\0\0"sv, "\6\1\0\1x"sv}) {
        std::array<int, 2> ends{};
        ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
        const FileDescriptor peer(ends[0]);
        simulation.accept_cable(ends[1]);
        ASSERT_GT(::write(peer.get(), hello.data(), hello.size()), 0);
        settle(simulation);
        ASSERT_EQ(switch_side(), LinkState::down);

        ASSERT_GT(::write(peer.get(), nonsense.data(), nonsense.size()), 0);
        settle(simulation);
        EXPECT_EQ(switch_side(), LinkState::init);
    }
}

}  // namespace
}  // namespace ibdk::test
