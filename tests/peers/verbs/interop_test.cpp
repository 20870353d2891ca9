// ibdk on VFIO against libibverbs on the kernel's driver, with each in turn as the initiator.
// It needs one adapter of each kind on a switch, and no subnet manager.
#include "apps/common/adapters.hpp"
#include "lib/wire/packet_headers.hpp"
#include "tests/peers/verbs/side.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace ibdk::test {
namespace {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

constexpr std::uint32_t qkey = 0x1234'5678;
constexpr std::uint32_t imm_data = 0x0102'0304;

app::Adapters* adapters = nullptr;

std::uint64_t address_in(const Side& side, std::size_t offset) {
    return reinterpret_cast<std::uintptr_t>(&side.memory.at(offset));
}

/// `length` bytes in up to three pieces, which lie apart and out of order.
std::vector<ibv_sge> pieces(const Side& side, std::uint32_t length) {
    std::vector<ibv_sge> list{
        {address_in(side, 14'001), length / 4, side.lkey},
        {address_in(side, 3), length / 2, side.lkey},
        {address_in(side, 24'002), length - length / 4 - length / 2, side.lkey}};
    std::erase_if(list, [](const ibv_sge& piece) { return piece.length == 0; });
    return list;
}

Bytes gathered(std::span<const ibv_sge> list) {
    Bytes bytes;
    for (const ibv_sge& piece : list) {
        const auto* start = reinterpret_cast<const std::byte*>(piece.addr);
        bytes.insert(bytes.end(), start, start + piece.length);
    }
    return bytes;
}

/// What `memory`, a copy of `side`'s, should hold once `data` has been put in `list`.
Bytes after_scatter(Bytes memory, const Side& side, std::span<const ibv_sge> list,
                    const Bytes& data) {
    auto from = data.begin();
    for (const ibv_sge& piece : list) {
        std::copy_n(from, piece.length, &memory[piece.addr - address_in(side, 0)]);
        from += piece.length;
    }
    return memory;
}

struct Case {
    QpType type;
    bool ibdk_initiates;
};

class Exchange : public testing::TestWithParam<Case> {
protected:
    Exchange() {
        std::unique_ptr<Side> ours = open_ibdk_side(*adapters->devices().front(), type);
        std::unique_ptr<Side> theirs = open_verbs_side(type);
        initiator = std::move(GetParam().ibdk_initiates ? ours : theirs);
        target = std::move(GetParam().ibdk_initiates ? theirs : ours);
        path = {.dlid = target->lid, .sl = 3};
        for (Side* side : {initiator.get(), target.get()})
            scramble(*side);
        connect(*initiator, Role::sender, target->lid, target->receiver);
        connect(*target, Role::receiver, initiator->lid, initiator->sender);
    }

    void connect(Side& side, Role role, Lid lid, Qpn qpn) const {
        const bool reliable = type == QpType::rc || type == QpType::xrc_send;
        const bool responds = type == QpType::rc || (reliable && role == Role::receiver);
        ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                         .path_mtu = IBV_MTU_1024,
                         .qkey = qkey,
                         .rq_psn = 0xff'fffd,
                         .sq_psn = 0xff'fffd,
                         .dest_qp_num = raw(qpn),
                         .qp_access_flags = all_rights,
                         .ah_attr = {.dlid = raw(lid), .sl = path.sl, .port_num = 1},
                         .max_rd_atomic = 4,
                         .max_dest_rd_atomic = 4,
                         .min_rnr_timer = 12,
                         .port_num = 1,
                         .timeout = 18,
                         .retry_cnt = 7,
                         .rnr_retry = 7};
        side.modify(role, attr,
                    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                        (datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
        attr.qp_state = IBV_QPS_RTR;
        side.modify(
            role, attr,
            IBV_QP_STATE |
                (datagrams ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
        attr.qp_state = IBV_QPS_RTS;
        const int retries =
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        if (role == Role::sender)
            side.modify(role, attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (reliable ? retries : 0));
    }

    void scramble(Side& side) {
        const std::uint64_t step = random() | 1;
        auto* words = reinterpret_cast<std::uint64_t*>(side.memory.data());
        for (std::size_t index = 0; index < side.memory.size() / 8; ++index)
            words[index] = (index + 1) * step;
    }

    static WorkCompletion await(Side& side, Role role) {
        std::optional<WorkCompletion> completion;
        const auto has_come = [&] {
            adapters->poll_events();  // a driver that runs the transport must work for both ends
            return (completion = side.poll(role)).has_value();
        };
        if (!wait_until(Clock::system(), 20s, has_come))
            throw std::runtime_error("no completion came");
        return *completion;
    }

    /// Addresses `request` to `offset` in the target's memory, and waits for it to complete.
    WorkCompletion perform(SendRequest request, std::size_t offset = 0) {
        request.wr_id = random();
        request.flags |= IBV_SEND_SIGNALED;
        request.imm_data = imm_data;
        request.remote_addr = address_in(*target, 0) + offset;
        request.rkey = target->rkey;
        request.remote_srqn = target->srqn;
        request.to = {&path, target->receiver, qkey};
        initiator->post_send(request);
        const WorkCompletion completion = await(*initiator, Role::sender);
        EXPECT_EQ(completion.wr_id, request.wr_id);
        return completion;
    }

    /// Sends `length` bytes between two scatter lists, and checks all of the target's memory.
    WorkCompletion check_send(std::uint32_t length, Opcode opcode, std::uint16_t flags = 0) {
        SCOPED_TRACE(length);
        const auto source = pieces(*initiator, length);
        const auto sink = pieces(*target, length + (datagrams ? grh_size : 0));
        const Bytes data = gathered(source);
        Bytes before = target->memory;
        target->post_receive({sink, length});
        EXPECT_EQ(perform({.sg_list = source, .opcode = opcode, .flags = flags}).status,
                  IBV_WC_SUCCESS);

        const WorkCompletion received = await(*target, Role::receiver);
        EXPECT_EQ(received.status, IBV_WC_SUCCESS);
        EXPECT_EQ(received.opcode, IBV_WC_RECV);
        EXPECT_EQ(received.wr_id, length);
        const Bytes arrived = gathered(sink);
        EXPECT_EQ(received.byte_len, arrived.size());
        EXPECT_TRUE(Bytes(arrived.end() - length, arrived.end()) == data);
        EXPECT_EQ((received.flags & IBV_WC_WITH_IMM) != 0, opcode == Opcode::send_with_imm);
        EXPECT_TRUE(opcode == Opcode::send || received.imm_data == imm_data);
        EXPECT_TRUE(same(after_scatter(std::move(before), *target, sink, arrived), target->memory));
        return received;
    }

    static bool same(const Bytes& a, const Bytes& b) {
        return std::memcmp(a.data(), b.data(), a.size()) == 0;
    }

    const QpType type = GetParam().type;
    const bool datagrams = type == QpType::ud;
    std::mt19937_64 random;
    std::unique_ptr<Side> initiator;
    std::unique_ptr<Side> target;
    AddressHandle path;
};

using Sends = Exchange;
using Datagrams = Exchange;
using Writes = Exchange;
using Reliable = Exchange;

TEST_P(Sends, ArriveWholeAndTouchNothingElse) {
    for (const std::uint32_t length : {0, 1, 31, 1023, 1024, datagrams ? 2048 : 9001}) {
        scramble(*initiator);
        check_send(length, Opcode::send);
    }
    check_send(1500, Opcode::send_with_imm);
    check_send(61, Opcode::send_with_imm, IBV_SEND_INLINE);
    // Enough for every ring to wrap.
    for (std::uint32_t length = 100; length < 100 + 2 * queue_depth + 1 && !HasFailure(); ++length)
        check_send(length, Opcode::send);
}

TEST_P(Datagrams, NameTheirSenderAndBringTheirGrh) {
    EXPECT_EQ(check_send(8, Opcode::send).flags & IBV_WC_GRH, 0);
    path.is_global = true;
    path.dgid = target->gid;
    path.hop_limit = 9;
    path.traffic_class = 0xa4;
    path.flow_label = 0x12345;
    const WorkCompletion received = check_send(200, Opcode::send);
    EXPECT_EQ(received.src_qpn, initiator->sender);
    EXPECT_EQ(received.slid, initiator->lid);
    EXPECT_EQ(received.sl, path.sl);
    EXPECT_NE(received.flags & IBV_WC_GRH, 0);

    using wire::Grh;
    const Grh grh = Grh::at(gathered(pieces(*target, 200 + grh_size)).data());
    EXPECT_EQ(grh[Grh::sgid], initiator->gid);
    EXPECT_EQ(grh[Grh::dgid], target->gid);
    EXPECT_EQ(grh.get(Grh::hop_limit), path.hop_limit);
    EXPECT_EQ(grh.get(Grh::traffic_class), path.traffic_class);
    EXPECT_EQ(grh.get(Grh::flow_label), path.flow_label);
}

TEST_P(Writes, LandWhereTheyAreAddressed) {
    for (const std::uint32_t length : {1, 1024, 9001}) {
        scramble(*initiator);
        const auto source = pieces(*initiator, length);
        const std::vector<ibv_sge> sink{{address_in(*target, 5), length},
                                        {address_in(*target, 20'000), length}};
        const Bytes data = gathered(source);
        Bytes twice = data;
        twice.insert(twice.end(), data.begin(), data.end());
        const Bytes expected = after_scatter(target->memory, *target, sink, twice);

        target->post_receive({{}, 7});
        EXPECT_EQ(perform({.sg_list = source, .opcode = Opcode::rdma_write}, 5).status,
                  IBV_WC_SUCCESS);
        EXPECT_EQ(
            perform({.sg_list = source, .opcode = Opcode::rdma_write_with_imm}, 20'000).opcode,
            IBV_WC_RDMA_WRITE);
        const WorkCompletion received = await(*target, Role::receiver);
        EXPECT_EQ(received.status, IBV_WC_SUCCESS);
        EXPECT_EQ(received.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
        EXPECT_EQ(received.byte_len, length);
        EXPECT_EQ(received.imm_data, imm_data);
        EXPECT_TRUE(same(target->memory, expected)) << length;
    }
}

TEST_P(Reliable, ReadsFillTheirScatterList) {
    for (const std::uint32_t length : {1, 31, 1024, 9001}) {
        const auto sink = pieces(*initiator, length);
        const Bytes expected =
            after_scatter(initiator->memory, *initiator, sink,
                          Bytes(&target->memory[9], &target->memory[9 + length]));
        const WorkCompletion done = perform({.sg_list = sink, .opcode = Opcode::rdma_read}, 9);
        EXPECT_EQ(done.status, IBV_WC_SUCCESS);
        EXPECT_EQ(done.opcode, IBV_WC_RDMA_READ);
        EXPECT_TRUE(same(initiator->memory, expected)) << length;
    }
}

TEST_P(Reliable, AtomicsAgreeOnByteOrder) {
    auto& counter = *reinterpret_cast<volatile std::uint64_t*>(&target->memory[64]);
    const ibv_sge result{address_in(*initiator, 0), 8, initiator->lkey};
    const auto old_value = [&](Opcode opcode, const AtomicOperands& operands) {
        EXPECT_EQ(
            perform({.sg_list = {&result, 1}, .opcode = opcode, .atomic = &operands}, 64).status,
            IBV_WC_SUCCESS);
        return *reinterpret_cast<const std::uint64_t*>(result.addr);
    };
    counter = 0x0102'0304'0506'07ff;
    EXPECT_EQ(old_value(Opcode::fetch_add, {2}), 0x0102'0304'0506'07ffU);
    EXPECT_EQ(old_value(Opcode::compare_swap, {1, 5}), 0x0102'0304'0506'0801U);
    EXPECT_EQ(old_value(Opcode::compare_swap, {0x0102'0304'0506'0801, 6}), 0x0102'0304'0506'0801U);
    EXPECT_EQ(std::uint64_t{counter}, 6U);
}

TEST_P(Reliable, AWritePastTheRegionIsRefusedAndChangesNothing) {
    const Bytes before = target->memory;
    const auto source = pieces(*initiator, 3000);
    EXPECT_EQ(
        perform({.sg_list = source, .opcode = Opcode::rdma_write}, before.size() - 2999).status,
        IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(same(target->memory, before));
}

std::vector<Case> both_ways(std::initializer_list<QpType> types) {
    std::vector<Case> cases;
    for (const QpType type : types)
        cases.insert(cases.end(), {{type, true}, {type, false}});
    return cases;
}

std::string name(const testing::TestParamInfo<Case>& info) {
    constexpr std::array types{"rc", "uc", "ud", "xrc"};
    return types.at(raw(info.param.type)) +
           std::string(info.param.ibdk_initiates ? "_from_ibdk" : "_from_verbs");
}

using enum QpType;
using testing::ValuesIn;
INSTANTIATE_TEST_SUITE_P(, Sends, ValuesIn(both_ways({rc, uc, ud, xrc_send})), name);
INSTANTIATE_TEST_SUITE_P(, Datagrams, ValuesIn(both_ways({ud})), name);
INSTANTIATE_TEST_SUITE_P(, Writes, ValuesIn(both_ways({rc, uc, xrc_send})), name);
INSTANTIATE_TEST_SUITE_P(, Reliable, ValuesIn(both_ways({rc, xrc_send})), name);

}  // namespace
}  // namespace ibdk::test

int main(int argc, char** argv) {
    using namespace ibdk;
    testing::InitGoogleTest(&argc, argv);
    return app::run_program("verbs-interop", [] {
        app::Adapters adapters({.configure_subnet = true});
        test::adapters = &adapters;
        const int status = RUN_ALL_TESTS();
        for (const auto& [name, value] : adapters.devices().front()->counters())
            fmt::print("{}: {}\n", name, value);
        adapters.close();
        return status;
    });
}
