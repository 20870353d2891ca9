// What the mlx4 driver does that the conformance suite cannot see through the API.
#include "drivers/mlx4/hw/entries.hpp"
#include "drivers/mlx4/hw/wqe.hpp"
#include "tests/support/testbed.hpp"

#include <infiniband/mlx4dv.h>

#include <bit>

namespace ibdk::test {
namespace {

using testing::IsEmpty;

TEST(Mlx4Layout, TheControlSegmentAndTheCqeAreRdmaCores) {
    using mlx4::hw::ControlSegment;
    using mlx4::hw::Cqe;
    const auto control = std::bit_cast<mlx4_wqe_ctrl_seg>(
        ControlSegment()
            .set(ControlSegment::owner, true)
            .set(ControlSegment::opcode, connectx::SendOpcode::rdma_read)
            .set(ControlSegment::fence, true)
            .set(ControlSegment::ds, 5)
            .set(ControlSegment::ce, ControlSegment::signalled)
            .set(ControlSegment::se, true));
    EXPECT_EQ(be32toh(control.owner_opcode), 1U << 31 | MLX4_OPCODE_RDMA_READ);
    EXPECT_EQ(control.fence_size, MLX4_WQE_CTRL_FENCE | 5);
    EXPECT_EQ(be32toh(control.srcrb_flags), MLX4_WQE_CTRL_CQ_UPDATE | MLX4_WQE_CTRL_SOLICIT);

    const auto cqe = std::bit_cast<mlx4_cqe>(Cqe()
                                                 .set(Cqe::slid, Lid{0x1234})
                                                 .set(Cqe::sl, 7)
                                                 .set(Cqe::byte_cnt, 296)
                                                 .set(Cqe::wqe_counter, 0xfffe)
                                                 .set(Cqe::owner, true)
                                                 .set(Cqe::is_send, true)
                                                 .set(Cqe::opcode, mlx4::hw::CqeOpcode::error));
    EXPECT_EQ(be16toh(cqe.rlid), 0x1234);
    EXPECT_EQ(be16toh(cqe.sl_vid), 0x7000);
    EXPECT_EQ(be32toh(cqe.byte_cnt), 296U);
    EXPECT_EQ(be16toh(cqe.wqe_index), 0xfffe);
    EXPECT_EQ(cqe.owner_sr_opcode,
              int{MLX4_CQE_OWNER_MASK} | MLX4_CQE_IS_SEND_MASK | MLX4_CQE_OPCODE_ERROR);
}

TEST(Mlx4Driver, APortOutlivesItsQpZeroAndIsClosedWithTheAdapter) {
    std::vector<std::string> port_commands;
    std::size_t opened = 0;
    {
        Testbed bed("mlx4", {.trace = [&](std::string_view line) {
                        if (line.starts_with("INIT_PORT") || line.starts_with("CLOSE_PORT"))
                            port_commands.emplace_back(line.substr(0, line.find(' ')));
                    }});
        EXPECT_THAT([&] { bed.a().device->create_qp(bed.a().config(QpType::smi)); },
                    throws_error("already has its SMI QP"));
        ASSERT_THAT(port_commands, testing::Contains("INIT_PORT"));
        opened = std::exchange(port_commands, {}).size();

        bed.a().smi.front().reset();
        bed.a().smi.front() = bed.a().datagram_qp(bed.a().config(QpType::smi));
        EXPECT_THAT(port_commands, IsEmpty());
    }
    EXPECT_EQ(port_commands, std::vector<std::string>(opened, "CLOSE_PORT"));
}

TEST(Mlx4Driver, AGsiSendOnAnEmptyPkeyEntryIsRefused) {
    Testbed bed("mlx4");
    const Qp gsi = bed.a().datagram_qp(bed.a().config(QpType::gsi));
    const AddressHandle ah{.dlid = bed.b().lid()};

    EXPECT_EQ(gsi->post_send(
                  std::array{Datagram{bed.a().sge(0, 256), 0, {&ah, gsi_qpn, gsi_qkey}, 0, 5}}),
              0U);
    EXPECT_EQ(gsi->refusal(), Refusal::bad_operands);
}

TEST(Mlx4Driver, GroupsThatCollideInTheHashTableStayApart) {
    // Enough for many to share one of the 1,024 heads.
    constexpr unsigned groups = 600;
    Testbed bed("mlx4");
    Host& host = bed.a();
    const Qp qp = host.datagram_qp(host.config(QpType::ud));
    const auto group = [](unsigned n) {
        const Bytes tail = pattern(8, n);
        Gid gid{0xff, 0x12};
        std::memcpy(&gid[8], tail.data(), tail.size());
        return gid;
    };
    for (unsigned n = 0; n < groups; ++n)
        qp->attach_multicast(group(n), first_multicast_lid);
    for (unsigned n = 0; n < groups; n += 2)
        qp->detach_multicast(group(n), first_multicast_lid);

    post(*qp, Receive{host.sge(256, 256)});
    for (unsigned n = 0; n < groups; ++n) {
        const AddressHandle ah{.dlid = first_multicast_lid, .is_global = true, .dgid = group(n)};
        post(*qp, Datagram{host.sge(0, 8), 0, {&ah, multicast_qpn, test_qkey}});
        const bool heard = bed.drain(*host.cq).size() == 2;
        ASSERT_EQ(heard, n % 2 == 1) << n;
        if (heard)
            post(*qp, Receive{host.sge(256, 256)});
    }
}

}  // namespace
}  // namespace ibdk::test
