// Faults under traffic: every work request and every MAD transaction ends exactly once.
#include <ibdk/configurator.hpp>
#include <ibdk/mad.hpp>

#include "tests/faults/symptoms.hpp"
#include "tests/support/testbed.hpp"

#include <map>
#include <set>

namespace ibdk::test {
namespace {

using namespace std::chrono_literals;
using sim::Breakdown;
using testing::IsEmpty;

/// The requests that have begun and not ended.
class Ledger {
public:
    std::uint64_t next_id() const noexcept { return next_; }
    void begin() { open_.insert(next_++); }

    void end(std::uint64_t id, bool success) {
        EXPECT_EQ(open_.erase(id), 1U) << "request " << id << " was not under way";
        ++(success ? successes : failures);
    }

    const std::set<std::uint64_t>& open() const noexcept { return open_; }

    std::size_t successes = 0;
    std::size_t failures = 0;

private:
    std::uint64_t next_ = 0;
    std::set<std::uint64_t> open_;
};

/// A host that keeps an RC QP, a UD QP and a MAD agent busy.
class Party : public Host {
public:
    Party(sim::Simulation& simulation, sim::NodeId node) : Host(simulation, node, {}) {
        for (unsigned port = 1; port <= device->info().port_count; ++port)
            services.emplace_back(device, port,
                                  mad::ServiceConfig{.send_depth = 64, .receive_depth = 64});
        agent_.emplace(
            services.front(),
            mad::AgentConfig{.mgmt_class = vendor_class, .methods = 1U << UMAD_METHOD_GET},
            [this](mad::Agent& agent, std::span<mad::Message> burst) {
                for (const mad::Message& message : burst)
                    take(agent, message);
                return burst.size();
            });
    }

    /// Makes new QPs, whose receives complete on a CQ of their own.
    void make_qps() {
        QpConfig wanted = config(QpType::rc);
        wanted.recv_cq = receive_cq_;
        rc = device->create_qp(wanted);
        wanted.type = QpType::ud;
        ud = datagram_qp(wanted);
    }

    /// Fills every queue with requests for `peer`.
    void post_to(const Party& peer) {
        for (const Qp& qp : {rc, ud})
            while (qp->post_receive(std::array{Receive{sge(0, 4096), work.next_id()}}) == 1)
                work.begin();

        const std::array data{sge(4096, 3000)};
        constexpr std::array opcodes{Opcode::send, Opcode::rdma_read, Opcode::rdma_write};
        while (rc->post_send(std::array{SendRequest{.wr_id = work.next_id(),
                                                    .sg_list = data,
                                                    .opcode = opcodes[work.next_id() % 3],
                                                    .remote_addr = peer.address(8192),
                                                    .rkey = peer.region->rkey()}}) == 1)
            work.begin();

        const mad::Address to{.ah = {.dlid = peer.lid()}, .pkey = default_pkey};
        while (ud->post_send(std::array{Datagram{
                   sge(4096, 300), work.next_id(), {&to.ah, peer.ud->number(), test_qkey}}}) == 1)
            work.begin();

        umad_packet request{{.base_version = 1,
                             .mgmt_class = vendor_class,
                             .class_version = 1,
                             .method = UMAD_METHOD_GET}};
        for (; transactions.open().size() < 16; transactions.begin()) {
            request.mad_hdr.tid = htobe64(transactions.next_id());
            if (!agent_->send({std::as_bytes(std::span(&request, 1)), &to, transactions.next_id(),
                               /*timeout_ms=*/20, /*retries=*/1}))
                return;
        }
    }

    void poll() {
        device->poll_events();
        for (mad::Service& service : services)
            service.poll();
        // Fewer at a time than there are, so that a flush has to go on where it stopped.
        std::array<WorkCompletion, 7> done;
        for (CompletionQueue* queue : {cq.get(), receive_cq_.get()}) {
            for (const WorkCompletion& each : std::span(done).first(queue->poll_burst(done))) {
                work.end(each.wr_id, each.status == IBV_WC_SUCCESS);
                ++statuses[each.status];
            }
        }
    }

    /// Has the QPs flush their receives, which nothing else would end.
    void stop_qps() const {
        move_to(*rc, IBV_QPS_ERR);
        move_to(*ud, IBV_QPS_ERR);
    }

    bool idle() const { return work.open().empty() && transactions.open().empty(); }

    Ledger work;
    Ledger transactions;
    std::map<ibv_wc_status, std::size_t> statuses;
    std::deque<mad::Service> services;
    Qp rc;
    Qp ud;

private:
    static constexpr std::uint8_t vendor_class = 0x0b;

    void take(mad::Agent& agent, const mad::Message& message) {
        if (message.outcome == mad::Outcome::received) {
            message.header().method = UMAD_METHOD_GET_RESP;
            std::ignore = agent.send({message.mad, &message.peer});  // or the peer asks again
        } else if (message.outcome == mad::Outcome::answered ||
                   message.header().method == UMAD_METHOD_GET) {
            transactions.end(message.cookie, message.outcome == mad::Outcome::answered);
        }
    }

    std::shared_ptr<CompletionQueue> receive_cq_ = device->create_cq(64);
    std::optional<mad::Agent> agent_;
};

class UnderTraffic : public testing::TestWithParam<std::string>, QuietLog {
protected:
    UnderTraffic() { start(); }

    ~UnderTraffic() override {
        a_.reset();
        b_.reset();
        EXPECT_THAT(simulation_.take_violations(), IsEmpty());
    }

    void configure() {
        std::vector<mad::Service*> services;
        for (Party* party : {&*a_, &*b_})
            for (mad::Service& service : party->services)
                services.push_back(&service);
        mad::configure_subnet(services, mad::same_pkeys({default_pkey}));
    }

    /// Configures the subnet, connects new QPs, and sees that all kinds of request succeed.
    void start() {
        configure();
        a_->make_qps();
        b_->make_qps();
        connect(*a_->rc, *b_, b_->rc->number());
        connect(*b_->rc, *a_, a_->rc->number());
        for (Party* party : {&*a_, &*b_})
            party->work = party->transactions = {};
        run_traffic(40);
        for (const Ledger* ledger : {&a_->work, &a_->transactions, &b_->work, &b_->transactions}) {
            EXPECT_GT(ledger->successes, 50U);
            EXPECT_EQ(ledger->failures, 0U);
        }
    }

    /// Leaves the queues full.
    void run_traffic(unsigned rounds) {
        for (unsigned round = 0; round < rounds; ++round) {
            simulation_.clock().pause(100us);
            a_->poll();
            b_->poll();
            a_->post_to(*b_);
            b_->post_to(*a_);
        }
    }

    bool await(Clock::Duration timeout, const std::function<bool()>& condition) {
        return wait_until(simulation_.clock(), timeout, [&] {
            a_->poll();
            b_->poll();
            return condition();
        });
    }

    void expect_all_to_end() {
        await(1s, [this] { return a_->idle() && b_->idle(); });
        await(100ms, [] { return false; });  // for whatever might end a second time
        for (const Ledger* ledger : {&a_->work, &a_->transactions, &b_->work, &b_->transactions})
            EXPECT_THAT(ledger->open(), IsEmpty());
    }

    bool is_lost() const { return a_->count(IBV_EVENT_DEVICE_FATAL, 0) != 0; }

    /// Checks all that follows the loss of a_'s adapter, and then its second life.
    void expect_loss(Breakdown breakdown, Clock::Duration within) {
        ASSERT_TRUE(await(within, [this] { return is_lost(); }));
        run_traffic(5);
        b_->stop_qps();
        expect_all_to_end();
        EXPECT_GT(a_->statuses[IBV_WC_WR_FLUSH_ERR], 0U);
        EXPECT_GT(a_->transactions.failures, 0U);
        EXPECT_EQ(a_->count(IBV_EVENT_DEVICE_FATAL, 0), 1U);

        const auto fails = testing::ThrowsMessage<Error>(tells_of(breakdown));
        EXPECT_THAT([this] { a_->device->create_pd(); }, fails);
        EXPECT_THAT([this] { a_->device->create_cq(1); }, fails);
        EXPECT_THAT([this] { a_->device->create_qp(a_->config(QpType::rc)); }, fails);
        EXPECT_THAT([this] { move_to(*a_->rc, IBV_QPS_RESET); }, fails);

        const Clock::Duration dropped_at = simulation_.clock().now();
        a_.reset();
        EXPECT_LT(simulation_.clock().now() - dropped_at, 3s);
        b_->poll();
        a_.emplace(simulation_, 0);
        start();
    }

    sim::Simulation simulation_ = sim::Simulation::from_list(GetParam() + "," + GetParam());
    std::optional<Party> a_{std::in_place, simulation_, 0};
    std::optional<Party> b_{std::in_place, simulation_, 1};
};

INSTANTIATE_TEST_SUITE_P(, UnderTraffic, testing::Values("mlx5", "mlx4", "hfi1"), chip_test_name);

TEST_P(UnderTraffic, AFatalErrorEndsEveryRequestAndTheAdapterOpensAgain) {
    simulation_.break_adapter(0, Breakdown::fatal_error);
    run_traffic(5);
    expect_loss(Breakdown::fatal_error, 200ms);
}

TEST_P(UnderTraffic, AnAdapterThatVanishesEndsEveryRequestAndOpensAgainOnceItIsBack) {
    simulation_.break_adapter(0, Breakdown::removal);
    run_traffic(5);
    expect_loss(Breakdown::removal, 200ms);
}

TEST_P(UnderTraffic, HungFirmwareEndsEveryRequestAndTheAdapterOpensAgain) {
    simulation_.break_adapter(0, Breakdown::hang);
    run_traffic(5);
    // An hfi1 needs its firmware only when the link changes.
    if (a_->can().omni_path)
        simulation_.set_link({0, 1}, false);
    else
        EXPECT_THROW(a_->device->create_cq(1), Error);
    simulation_.set_link({0, 1}, true);
    expect_loss(Breakdown::hang, 2s);
}

TEST_P(UnderTraffic, ALostAdapterFlushesUnsignalledSendsInOrder) {
    QpConfig config = a_->config(QpType::ud);
    config.send_cq = config.recv_cq = a_->device->create_cq(32);
    config.signal_all = false;
    const Qp qp = a_->device->create_qp(config);
    const AddressHandle ah{.dlid = b_->lid()};
    const auto post_some = [&](std::uint64_t first, std::uint32_t most_bytes) {
        qp->modify({.qp_state = IBV_QPS_INIT, .port_num = 1},
                   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_PORT);
        move_to(*qp, IBV_QPS_RTR);
        qp->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
        move_to(*qp, IBV_QPS_SQD);  // so that nothing leaves
        for (std::uint64_t id = first; id < first + 8; ++id)
            post(*qp, Datagram{a_->sge(0, most_bytes - id % 2 * 8), id, {&ah}, IBV_SEND_INLINE});
    };
    // WQEs of another size, which the QP forgets, must not be taken for the later ones.
    post_some(0, 16);
    move_to(*qp, IBV_QPS_RESET);
    post_some(100, 64);
    simulation_.break_adapter(0, Breakdown::removal);
    ASSERT_TRUE(await(1s, [this] { return is_lost(); }));

    std::array<WorkCompletion, 16> done;
    ASSERT_EQ(config.send_cq->poll_burst(done), 8U);
    for (std::uint64_t index = 0; index < 8; ++index) {
        EXPECT_THAT(done[index], completes(100 + index, IBV_WC_WR_FLUSH_ERR));
        EXPECT_EQ(done[index].qpn, qp->number());
    }
    EXPECT_EQ(config.send_cq->poll_burst(done), 0U);
}

TEST_P(UnderTraffic, ALinkThatStaysDownEndsEveryRequestAndWorksWhenItReturns) {
    simulation_.set_link({0, 1}, false);
    run_traffic(5);
    ASSERT_TRUE(await(1s, [this] { return a_->statuses[IBV_WC_RETRY_EXC_ERR] != 0; }));
    EXPECT_GT(a_->count(IBV_EVENT_PORT_ERR, 1), 0U);
    a_->stop_qps();
    b_->stop_qps();
    expect_all_to_end();
    EXPECT_GT(a_->transactions.failures, 0U);

    simulation_.set_link({0, 1}, true);
    start();
    EXPECT_FALSE(is_lost());
}

TEST_P(UnderTraffic, LinksThatFlapLoseNoRequest) {
    for (unsigned flap = 0; flap < 6; ++flap) {
        const sim::PortId port{flap % 2, 1};
        simulation_.set_link(port, false);
        run_traffic(flap * flap);  // the first flap is over before a driver can look
        simulation_.set_link(port, true);
        await(5ms, [] { return false; });
        configure();
        const std::size_t answered = a_->transactions.successes;
        await(100ms, [this] { return a_->transactions.open().empty(); });
        run_traffic(20);
        EXPECT_GT(a_->transactions.successes, answered + 16) << flap;
    }
    a_->stop_qps();
    b_->stop_qps();
    expect_all_to_end();
    EXPECT_FALSE(is_lost());
}

TEST_P(UnderTraffic, AManagerThatConfiguresTheSubnetAgainDisturbsNothing) {
    configure();
    run_traffic(20);
    for (const Ledger* ledger : {&a_->work, &a_->transactions, &b_->work, &b_->transactions})
        EXPECT_EQ(ledger->failures, 0U);
}

}  // namespace
}  // namespace ibdk::test
