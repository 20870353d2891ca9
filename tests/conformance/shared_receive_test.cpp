// SRQs and XRC.
#include "tests/conformance/conformance.hpp"

namespace ibdk::test {
namespace {

QpConfig sharing(const Host& host, const std::shared_ptr<SharedReceiveQueue>& srq) {
    QpConfig config = host.config(QpType::rc);
    config.srq = srq;
    return config;
}

TEST_P(Conformance, AnSrqServesSeveralQpsAndWarnsOnceAtItsLimit) {
    const auto srq = b().device->create_srq({.pd = b().pd, .max_wr = 7});
    const auto [first, first_peer] = connected(a().config(QpType::rc), sharing(b(), srq));
    const auto [second, second_peer] = connected(a().config(QpType::rc), sharing(b(), srq));
    for (std::uint64_t id = 0; id < 6; ++id)
        post(*srq, Receive{b().sge(id * 64, 64), id});
    srq->arm(4);
    EXPECT_EQ(srq->query().srq_limit, 4U);
    EXPECT_EQ(first_peer->post_receive(std::array{Receive{}}), 0U);
    EXPECT_EQ(first_peer->refusal(), Refusal::no_such_queue);

    for (unsigned id = 0; id < 5; ++id) {
        const std::array data{a().fill(0, 64, id)};
        post(id % 2 == 0 ? *first : *second, SendRequest{.sg_list = data});
        const auto got = drain(*b().cq);
        ASSERT_THAT(got, ElementsAre(completes(id)));
        EXPECT_EQ(got[0].qpn, (id % 2 == 0 ? first_peer : second_peer)->number());
        EXPECT_EQ(b().read(id * 64, 64), pattern(64, id));
        EXPECT_EQ(b().count(IBV_EVENT_SRQ_LIMIT_REACHED, srq->number()), id < 2 ? 0U : 1U);
    }
    EXPECT_EQ(srq->query().srq_limit, 0U);
    EXPECT_THAT([&] { srq->arm(100'000); }, throws_error("limit"));
}

TEST_P(Conformance, AQpInErrReachesItsLastWqeAndLeavesTheSrqAlone) {
    const auto srq = b().device->create_srq({.pd = b().pd, .max_wr = 7});
    const auto [qp, peer] = connected(a().config(QpType::rc), sharing(b(), srq));
    post(*srq, Receive{b().sge(0, 64)});

    move_to(*peer, IBV_QPS_ERR);

    EXPECT_THAT(drain(*b().cq), IsEmpty());
    EXPECT_EQ(b().count(IBV_EVENT_QP_LAST_WQE_REACHED, raw(peer->number())), 1U);
}

TEST_P(Conformance, DroppingAQpGivesItsUnpolledWqesBackToTheSrq) {
    const auto srq = b().device->create_srq({.pd = b().pd, .max_wr = 7});
    const std::vector all(srq->query().max_wr + 1, Receive{b().sge(0, 64)});
    auto [qp, peer] = connected(a().config(QpType::rc), sharing(b(), srq));
    EXPECT_EQ(srq->post_receive(all), all.size() - 1);
    EXPECT_EQ(srq->refusal(), Refusal::queue_full);
    EXPECT_EQ(qp->post_send(std::vector(3, SendRequest{})), 3U);
    take(*a().cq, 3);

    peer.reset();

    EXPECT_THAT(drain(*b().cq), IsEmpty());
    EXPECT_EQ(srq->post_receive(all), 3U);
}

TEST_P(Conformance, AnXrcSenderReachesEachSrqOfTheDomainAndNoOther) {
    if (!has(b().can().xrc, [&] { b().device->create_xrcd(); }))
        return;
    const auto xrcd = b().device->create_xrcd();
    const auto other_cq = b().device->create_cq(16);
    const auto first = b().device->create_srq({b().pd, 4, 1, xrcd, b().cq});
    const auto second = b().device->create_srq({b().pd, 4, 1, xrcd, other_cq});
    const auto stranger = b().device->create_srq({b().pd, 4, 1, b().device->create_xrcd(), b().cq});
    const Qp from = a().device->create_qp(a().config(QpType::xrc_send));
    const Qp to = xrcd->create_receive_qp();
    connect(*from, b(), to->number());
    connect(*to, a(), from->number());
    post(*first, Receive{b().sge(0, 4096), 1});
    post(*second, Receive{b().sge(4096, 4096), 2});
    post(*stranger, Receive{b().sge(8192, 4096), 3});
    const std::array data{a().fill(0, 3000, 1)};
    const std::array back{a().sge(4096, 3000)};

    post(*from, SendRequest{.sg_list = data, .remote_srqn = second->number()});
    post(*from, SendRequest{.sg_list = data, .remote_srqn = first->number()});
    post(*from, SendRequest{.sg_list = back,
                            .opcode = Opcode::rdma_read,
                            .remote_addr = b().address(4096),
                            .rkey = b().region->rkey(),
                            .remote_srqn = first->number()});

    EXPECT_THAT(take(*a().cq, 3), testing::Each(completes(0)));
    EXPECT_THAT(drain(*other_cq), ElementsAre(completes(2)));
    const WorkCompletion got = take(b());
    EXPECT_THAT(got, completes(1));
    EXPECT_EQ(got.qpn, to->number());
    EXPECT_TRUE(a().read(4096, 3000) == pattern(3000, 1));

    post(*from, SendRequest{.sg_list = data, .remote_srqn = stranger->number()});
    EXPECT_THAT(take(a()).status, testing::AnyOf(IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR));
    EXPECT_THAT(drain(*b().cq), IsEmpty());
}

TEST_P(Conformance, AReceiveOnlyQpIsSharedByItsOpenersUntilTheLastCloses) {
    if (!has(b().can().xrc, [&] { b().device->create_xrcd(); }))
        return;
    const auto xrcd = b().device->create_xrcd();
    const auto srq = b().device->create_srq({b().pd, 4, 1, xrcd, b().cq});
    Qp creator = xrcd->create_receive_qp();
    const Qpn qpn = creator->number();
    Qp opener = xrcd->open_receive_qp(qpn);
    std::vector<ibv_event_type> heard;
    const auto listen = [&](const Event& event) { heard.push_back(event.type); };
    const std::array subscriptions{creator->subscribe(listen), opener->subscribe(listen)};
    const Qp from = a().device->create_qp(a().config(QpType::xrc_send));
    connect(*from, b(), qpn);
    connect(*creator, a(), from->number(), connection_defaults(), IBV_QPS_RTR);
    post(*srq, Receive{});

    creator.reset();
    post(*from, SendRequest{.remote_srqn = srq->number()});

    EXPECT_THAT(drain(*b().cq), ElementsAre(completes(0)));
    EXPECT_EQ(opener->query().qp_state, IBV_QPS_RTR);
    EXPECT_THAT(heard, ElementsAre(IBV_EVENT_COMM_EST, IBV_EVENT_COMM_EST));
    EXPECT_THAT([&] { b().device->create_xrcd()->open_receive_qp(qpn); },
                throws_error("this domain"));
    const Qp ordinary = b().device->create_qp(b().config(QpType::rc));
    EXPECT_THAT([&] { xrcd->open_receive_qp(ordinary->number()); }, throws_error("this domain"));

    opener.reset();
    EXPECT_THAT([&] { xrcd->open_receive_qp(qpn); }, throws_error("this domain"));
    EXPECT_THAT(take(a()), completes(0));
    post(*srq, Receive{});
    post(*from, SendRequest{.remote_srqn = srq->number()});
    EXPECT_THAT(take(a()), completes(0, IBV_WC_RETRY_EXC_ERR));
}

}  // namespace
}  // namespace ibdk::test
