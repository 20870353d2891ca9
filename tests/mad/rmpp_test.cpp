// RMPP, against itself and against an agent that plays the peer segment by segment.
#include "tests/mad/subnet.hpp"

namespace ibdk::test {
namespace {

using wire::RmppHeader;
using wire::RmppStatus;
using wire::RmppType;

constexpr std::size_t headers = 40;
constexpr std::size_t per_segment = 216;

Bytes message(std::uint64_t tid, std::size_t data, std::uint8_t method = UMAD_METHOD_GET) {
    Bytes mad = make_mad(method, tid, test_class, headers + data);
    RmppHeader::at(mad.data()).set(RmppHeader::active, true);
    return mad;
}

Bytes data_of(const Bytes& mad) {
    return {mad.begin() + headers, mad.end()};
}

/// In rdma-core's layout, so that ours is checked too.
umad_rmpp_hdr rmpp_of(const Record& record) {
    umad_rmpp_hdr header;
    std::memcpy(&header, &record.mad[sizeof(umad_hdr)], sizeof header);
    header.seg_num = be32toh(header.seg_num);
    header.paylen_newwin = be32toh(header.paylen_newwin);
    return header;
}

class Rmpp : public Subnet {
protected:
    enum Side : bool { by_hand, automatic };

    void start(Side client_side, Side server_side, const mad::ServiceConfig& config = {}) {
        bring_up("mlx5,mlx5:no-deth-sqpn", keys({0xffff, 0x8001}), config);
        client.emplace(service(0),
                       mad::AgentConfig{.rmpp = client_side, .report_sent = client_side});
        mad::AgentConfig serving = server_config();
        serving.rmpp = server_side;
        server.emplace(service(1), serving);
    }

    void TearDown() override {
        client.reset();
        server.reset();
        Subnet::TearDown();
    }

    /// The server's answer to the first segment it got.
    void control(RmppType type, std::uint32_t segment, std::uint32_t window_last,
                 RmppStatus status = RmppStatus::normal) {
        Record first = server->records.at(0);
        header_of(first.mad).set(MadHeader::method, UMAD_METHOD_GET_RESP);
        RmppHeader::at(first.mad.data())
            .set(RmppHeader::type, type)
            .set(RmppHeader::status, status)
            .set(RmppHeader::segment_number, segment)
            .set(RmppHeader::new_window_last, window_last);
        ASSERT_TRUE(server->send(first.mad, first.peer));
        run_for(1ms);
    }

    static Bytes segment(std::uint32_t number, bool last = false, std::uint32_t payload = 0) {
        Bytes mad = message(7, per_segment);
        RmppHeader::at(mad.data())
            .set(RmppHeader::version, 1)
            .set(RmppHeader::type, RmppType::data)
            .set(RmppHeader::first, number == 1)
            .set(RmppHeader::last, last)
            .set(RmppHeader::segment_number, number)
            .set(RmppHeader::payload_length, payload);
        return mad;
    }

    /// What the server says to a packet from the client, or zeros.
    umad_rmpp_hdr play(const Bytes& mad) {
        client->records.clear();
        EXPECT_TRUE(client->send(mad, to(1)));
        run_for(1ms);
        return client->records.empty() ? umad_rmpp_hdr{} : rmpp_of(client->records.back());
    }

    std::optional<Recorder> client;
    std::optional<Recorder> server;
};

TEST_F(Rmpp, MessagesOfEverySizeGoBothWays) {
    start(automatic, automatic);
    server->echo = true;
    for (const std::size_t size : {0, 1, 215, 216, 217, 432, 65 * 216, 65 * 216 + 1, 1'000'000}) {
        const Bytes request = message(size, size);
        client->records.clear();
        ASSERT_TRUE(client->send(request, to(1, Pkey(0x8001)), 100));
        ASSERT_TRUE(await(*client, 1));
        ASSERT_EQ(client->records[0].outcome, Outcome::answered) << size;
        EXPECT_EQ(data_of(client->records[0].mad), data_of(request)) << size;
    }
    run_for(1ms);
    EXPECT_EQ(counters(0).retries + counters(1).retries, 0U);
    EXPECT_EQ(counters(1).rmpp_sent, 9U);
    EXPECT_EQ(service(0).outstanding() + service(1).outstanding(), 0U);
}

TEST_F(Rmpp, ManyTransfersShareASmallSendRingThroughLossAndReordering) {
    start(automatic, automatic, {.send_depth = 32});
    simulation->set_faults({.loss = 0.01, .duplication = 0.01, .delay = 0.01});
    std::uint32_t tid = 0;
    ASSERT_TRUE(run_until(
        [&] {
            while (tid < 20 && client->send(message(tid, 30'000), to(1), 0, 20))
                ++tid;
            return client->records.size() == 20;
        },
        600s));

    EXPECT_EQ(client->count(Outcome::sent), 20U);
    EXPECT_GT(counters(0).retries, 0U);
    ASSERT_EQ(server->records.size(), 20U);
    for (const Record& record : server->records)
        EXPECT_EQ(data_of(record.mad),
                  data_of(message(header_of(record.mad).get(MadHeader::tid), 30'000)));
}

TEST_F(Rmpp, TheSenderKeepsToTheWindowAndStatesTheLengthsAsLinuxDoes) {
    start(automatic, by_hand);
    ASSERT_TRUE(client->send(message(1, 4 * per_segment + 10), to(1)));
    run_for(1ms);
    ASSERT_EQ(server->records.size(), 1U);
    control(RmppType::ack, 1, 3);
    ASSERT_EQ(server->records.size(), 3U);
    control(RmppType::ack, 3, 100);
    ASSERT_EQ(server->records.size(), 5U);
    EXPECT_TRUE(client->records.empty());
    control(RmppType::ack, 5, 100);
    EXPECT_EQ(client->count(Outcome::sent), 1U);

    const std::array flags{3, 1, 1, 1, 5};
    const std::array<std::uint32_t, 5> lengths{4 * 220 + 14, 0, 0, 0, 14};
    for (std::uint32_t index = 0; index < 5; ++index) {
        const umad_rmpp_hdr header = rmpp_of(server->records[index]);
        EXPECT_EQ(header.rmpp_version, 1);
        EXPECT_EQ(header.rmpp_type, 1);
        EXPECT_EQ(header.rmpp_rtime_flags, flags[index]);
        EXPECT_EQ(header.seg_num, index + 1);
        EXPECT_EQ(header.paylen_newwin, lengths[index]);
    }
}

TEST_F(Rmpp, TheSenderResumesAfterTheLastAckAndInTheEndAborts) {
    start(automatic, by_hand);
    const Bytes request = message(1, 3 * per_segment);
    ASSERT_TRUE(client->send(request, to(1), 100, 1));
    run_for(1ms);
    control(RmppType::ack, 1, 3);
    control(RmppType::ack, 2, 3);
    run_for(1s);

    ASSERT_EQ(server->records.size(), 5U);
    EXPECT_EQ(rmpp_of(server->records[3]).seg_num, 3U);
    EXPECT_EQ(rmpp_of(server->records[4]).rmpp_type, 4);
    EXPECT_EQ(rmpp_of(server->records[4]).rmpp_status, 126);
    ASSERT_EQ(client->count(Outcome::timed_out), 1U);
    EXPECT_EQ(data_of(client->records[0].mad), data_of(request));
}

TEST_F(Rmpp, ARequestThatAwaitsAResponseAcknowledgesTheLastAck) {
    start(automatic, by_hand);
    ASSERT_TRUE(client->send(message(1, 10), to(1), 100));
    run_for(1ms);
    control(RmppType::ack, 1, 1);

    ASSERT_EQ(server->records.size(), 2U);
    EXPECT_EQ(rmpp_of(server->records[1]).rmpp_type, 2);
    EXPECT_EQ(rmpp_of(server->records[1]).seg_num, 0U);
    EXPECT_EQ(rmpp_of(server->records[1]).paylen_newwin, 1U);
}

TEST_F(Rmpp, AStopOrABadAckEndsTheSend) {
    start(automatic, by_hand);
    const auto aborts_with = [&](RmppType type, unsigned segment, unsigned window,
                                 RmppStatus status) {
        client->records.clear();
        server->records.clear();
        EXPECT_TRUE(client->send(message(1, 1000), to(1), 100));
        run_for(1ms);
        control(type, segment, window, status);
        EXPECT_EQ(client->count(Outcome::aborted), 1U);
        return rmpp_of(server->records.back()).rmpp_status;
    };
    EXPECT_EQ(aborts_with(RmppType::stop, 0, 0, RmppStatus::resources_exhausted), 0);
    EXPECT_EQ(aborts_with(RmppType::abort, 0, 0, RmppStatus::unspecified), 0);
    EXPECT_EQ(aborts_with(RmppType::ack, 1, 0, RmppStatus::normal), 122);
    EXPECT_EQ(aborts_with(RmppType::ack, 2, 9, RmppStatus::normal), 123);
    EXPECT_EQ(aborts_with(RmppType::ack, 1, 9, RmppStatus::unspecified), 124);
    EXPECT_EQ(counters(0).rmpp_aborts, 5U);
}

TEST_F(Rmpp, TheReceiverAcknowledgesWindowsGapsAndRepeatsAndDeliversOnce) {
    start(by_hand, automatic);
    EXPECT_EQ(play(segment(1)).paylen_newwin, 65U);
    EXPECT_EQ(play(segment(2)).rmpp_type, 0);
    EXPECT_EQ(play(segment(4)).seg_num, 2U);
    EXPECT_EQ(play(segment(5)).rmpp_type, 0);
    EXPECT_EQ(play(segment(3, true, 4 + 10)).seg_num, 3U);
    EXPECT_EQ(play(segment(3, true, 4 + 10)).seg_num, 3U);
    EXPECT_EQ(play(segment(1)).seg_num, 3U);

    ASSERT_EQ(server->records.size(), 1U);
    EXPECT_EQ(server->records[0].mad.size(), headers + 2 * per_segment + 10);
}

TEST_F(Rmpp, TheReceiverAbortsWhatBreaksTheRules) {
    start(by_hand, automatic);
    const auto spoilt = [](auto field, auto value) {
        Bytes mad = segment(1);
        RmppHeader::at(mad.data()).set(field, value);
        return mad;
    };
    EXPECT_EQ(play(spoilt(RmppHeader::first, false)).rmpp_status, 120);
    EXPECT_EQ(play(spoilt(RmppHeader::type, RmppType{9})).rmpp_status, 121);
    EXPECT_EQ(play(spoilt(RmppHeader::status, RmppStatus{5})).rmpp_status, 124);
    EXPECT_EQ(play(spoilt(RmppHeader::version, 2)).rmpp_status, 125);
    EXPECT_EQ(play(spoilt(RmppHeader::type, RmppType::abort)).rmpp_type, 0);
    EXPECT_TRUE(server->records.empty());
}

TEST_F(Rmpp, ReassemblyIsBoundedWhateverTheSenderAnnouncesAndSilenceFreesIt) {
    start(by_hand, automatic, {.max_rmpp_bytes = 4096});
    EXPECT_EQ(play(segment(1, false, 0xffff'ffff)).rmpp_type, 3);
    std::uint32_t number = 1;
    while (number < 100 && play(segment(number)).rmpp_type != 3)
        ++number;
    EXPECT_THAT(number, testing::AllOf(testing::Ge(16U), testing::Le(19U)));

    for (number = 1; number < 15; ++number)
        ASSERT_NE(play(segment(number)).rmpp_type, 3);
    run_for(11s);
    EXPECT_EQ(rmpp_of(client->records.at(0)).rmpp_status, 118);
    for (number = 1; number < 15; ++number)
        ASSERT_NE(play(segment(number, number == 14, 220)).rmpp_type, 3);
    EXPECT_EQ(server->records.size(), 1U);
}

TEST_F(Rmpp, SendsAreBoundedToo) {
    start(automatic, by_hand, {.max_rmpp_bytes = 4096});
    EXPECT_FALSE(client->send(message(1, 5000), to(1)));
    EXPECT_EQ(client->agent.refusal(), SendRefusal::malformed);
    EXPECT_TRUE(client->send(message(1, 3000), to(1)));
    EXPECT_FALSE(client->send(message(2, 3000), to(1)));
    EXPECT_EQ(client->agent.refusal(), SendRefusal::busy);
    EXPECT_TRUE(client->agent.cancel(1));
    ASSERT_TRUE(await(*client, 1));
    EXPECT_TRUE(client->send(message(2, 3000), to(1)));
}

TEST_F(Rmpp, ATidCanBeUsedAgainAtOnceForAnotherLongResponse) {
    start(automatic, automatic);
    for (const std::size_t size : {1000, 2000}) {
        client->records.clear();
        ASSERT_TRUE(client->send(make_mad(UMAD_METHOD_GET, 1), to(1), 100));
        run_for(1ms);
        const Record request = server->records.back();
        ASSERT_TRUE(server->send(
            message(header_of(request.mad).get(MadHeader::tid), size, UMAD_METHOD_GET_RESP),
            request.peer));
        run_for(1ms);
        ASSERT_EQ(client->count(Outcome::answered), 1U);
        EXPECT_EQ(client->records[0].mad.size(), headers + size);
    }
}

}  // namespace
}  // namespace ibdk::test
