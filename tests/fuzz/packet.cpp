// Packets for a QP of each kind on each chip, while it has work of its own under way.
//
// An input is a chip, a QP type and a mask of requests to post, then for each packet its flags,
// its bytes, and bytes to flip in it at the last moment. Lengths are mended, and numbers that the
// fuzzer cannot know count from the right ones, so that zeros reach the QP and its memory.
#include "lib/wire/opa_packet.hpp"
#include "tests/fuzz/fabric.hpp"
#include "tests/support/testbed.hpp"

#include <deque>

namespace ibdk::fuzz {
namespace {

using namespace std::chrono_literals;
using wire::Bth;
using wire::Lrh;

constexpr std::array qp_types{QpType::rc, QpType::uc, QpType::ud, QpType::xrc_receive};
constexpr std::array services{wire::Service::rc, wire::Service::uc, wire::Service::ud,
                              wire::Service::xrc};
constexpr std::array request_opcodes{Opcode::send, Opcode::rdma_write, Opcode::rdma_read,
                                     Opcode::fetch_add};
constexpr std::uint8_t as_16b = 1;
constexpr std::uint8_t then_wait = 2;

/// The registered memory lies between two guards.
constexpr std::size_t guard_size = 512;
constexpr std::size_t region_size = 8192;
constexpr std::size_t mtu = 256;
constexpr std::size_t message_size = 2 * mtu + 64;
constexpr unsigned receive_count = 3;

template <class Header, class Field, class Value>
void flip(Header* header, Field field, Value value) {
    if (auto* const own = const_cast<std::remove_const_t<Header>*>(header))
        own->set(field, static_cast<decltype(own->get(field))>(
                            static_cast<std::uint64_t>(own->get(field)) ^
                            static_cast<std::uint64_t>(value)));
}

void mend_lengths(Bytes& packet) {
    const std::size_t size =
        std::clamp(packet.size(), wire::min_packet_size, wire::max_packet_size);
    packet.resize((size - wire::vcrc_size) / 4 * 4 + wire::vcrc_size);
    Lrh& lrh = Lrh::at(packet.data()).set(Lrh::length_dwords, packet.size() / 4);
    const std::size_t outside = Lrh::size + wire::Grh::size + wire::vcrc_size;
    if (lrh.get(Lrh::lnh) == wire::NextHeader::global && packet.size() >= outside)
        wire::Grh::at(&packet[Lrh::size]).set(wire::Grh::payload_length, packet.size() - outside);
}

Bytes to_16b(const wire::PacketView& packet) {
    using namespace wire::opa;
    const std::span headers = packet.headers().subspan(Lrh::size);
    const std::size_t used = Lrh16b::size + headers.size() + packet.payload().size();
    Bytes bytes(used + pad_count_16b(used) + trailer_size_16b);
    Lrh16b lrh;
    lrh.set_lids(raw(packet.lrh().get(Lrh::slid)), raw(packet.lrh().get(Lrh::dlid)));
    lrh.first.set(Lrh16b::First::sc, packet.lrh().get(Lrh::vl))
        .set(Lrh16b::First::length_flits, bytes.size() / flit_size);
    lrh.second.set(Lrh16b::Second::l4, packet.grh() ? L4Type::ib_global : L4Type::ib_local)
        .set(Lrh16b::Second::pkey, packet.bth().get(Bth::pkey));
    lrh.store(bytes.data());
    std::ranges::copy(packet.payload(), std::ranges::copy(headers, &bytes[Lrh16b::size]).out);
    Bth16b::at(&bytes[Lrh16b::size + (packet.grh() ? wire::Grh::size : 0)])
        .set(Bth16b::pad_count, pad_count_16b(used));
    return bytes;
}

/// One input's QP on b(), whose peer on a() does not exist.
class QpTrial {
public:
    QpTrial(test::Testbed& bed, QpType type, unsigned requests) : bed_(bed), host_(bed.b()) {
        create(type == QpType::xrc_receive && !host_.can().xrc ? QpType::rc : type);
        for (unsigned i = 0; i < receive_count; ++i) {
            ReceiveQueue& queue = srq_ ? static_cast<ReceiveQueue&>(*srq_) : *qp_;
            test::post(queue, Receive{next_buffer(), completions_.size()});
            completions_.push_back(0);
        }
        for (unsigned i = 0; i < request_opcodes.size(); ++i) {
            const std::array buffer{next_buffer(request_opcodes[i] == Opcode::fetch_add)};
            const AtomicOperands operands;
            const SendRequest request{.wr_id = completions_.size(),
                                      .sg_list = buffer,
                                      .opcode = request_opcodes[i],
                                      .atomic = &operands};
            if ((requests >> i & 1) != 0 && test::refusal_of(*qp_, request) == Refusal::none)
                completions_.push_back(0);
        }
        run_for(0us);
    }

    void deliver(std::uint8_t flags, Bytes packet, const Bytes& noise) {
        mend_lengths(packet);
        flip(&Lrh::at(packet.data()), Lrh::dlid, host_.lid());
        flip(&Lrh::at(packet.data()), Lrh::slid, bed_.a().lid());
        const auto view = wire::PacketView::parse(packet);
        const bool is_16b = view && (flags & as_16b) != 0 && host_.can().omni_path;
        if (view)
            aim(*view);
        if (is_16b)
            packet = to_16b(*view);
        for (std::size_t i = 0; i < std::min(packet.size(), noise.size()); ++i)
            packet[i] ^= noise[i];
        inject(bed_.simulation, packet, is_16b);
        run_for((flags & then_wait) != 0 ? 2ms : 0us);
    }

    void finish() {
        test::move_to(*qp_, IBV_QPS_ERR);
        const auto all_done = [&] { return std::ranges::count(completions_, 0) == 0; };
        for (int round = 0; round < 100 && !srq_ && !all_done(); ++round)
            run_for(round * 10us);
        require(srq_ || all_done(), "every request completes");
        qp_.reset();
        run_for(0us);
        static constexpr std::array<std::byte, guard_size> zeros{};
        for (const std::size_t guard : {std::size_t{0}, guard_size + region_size})
            require(std::memcmp(host_.at(guard, guard_size).data(), zeros.data(), guard_size) == 0,
                    "nothing is written outside the region");
        require_no_violation(bed_.simulation);
    }

private:
    void create(QpType type) {
        if (type == QpType::ud) {
            qp_ = host_.datagram_qp(host_.config(type));
            return;
        }
        if (type == QpType::xrc_receive) {
            const auto domain = host_.device->create_xrcd();
            srq_ = host_.device->create_srq({host_.pd, receive_count, 1, domain, host_.cq});
            qp_ = domain->create_receive_qp();
        } else {
            qp_ = host_.device->create_qp(host_.config(type));
        }
        ibv_qp_attr attr = test::connection_defaults();
        attr.path_mtu = IBV_MTU_256;
        attr.rq_psn = attr.sq_psn = 0;
        test::connect(*qp_, bed_.a(), Qpn{0xbeef}, attr);
    }

    ibv_sge next_buffer(bool atomic = false) const {
        return host_.sge(guard_size + completions_.size() * 1024, atomic ? 8 : message_size);
    }

    void aim(const wire::PacketView& packet) const {
        flip(&packet.bth(), Bth::dest_qpn, qp_->number());
        flip(packet.deth(), wire::Deth::qkey, test::test_qkey);
        flip(packet.xrceth(), wire::XrcEth::srqn, srq_ ? srq_->number() : 0);
        const auto into_region = [this]<class Header>(const Header* header) {
            flip(header, Header::rkey, host_.region->rkey());
            if (header != nullptr)
                const_cast<Header*>(header)->set(Header::address, header->get(Header::address) +
                                                                      host_.address(guard_size));
        };
        into_region(packet.reth());
        into_region(packet.atomic_eth());
    }

    void run_for(Clock::Duration time) {
        if (time != 0us)
            bed_.simulation.clock().pause(time);
        std::array<WorkCompletion, 16> burst{};
        // An hfi1 sends and receives only while it is polled.
        for (int round = 0, idle = 0; round < 1000 && idle < 2; ++round) {
            idle = bed_.simulation.step() ? 0 : idle + 1;
            std::ignore = bed_.a().cq->poll_burst(burst);
            for (const WorkCompletion& done : std::span(burst).first(host_.cq->poll_burst(burst)))
                require(++completions_.at(done.wr_id) == 1, "a request completes once");
        }
        host_.device->poll_events();
        host_.events.clear();
    }

    test::Testbed& bed_;
    test::Host& host_;
    std::shared_ptr<SharedReceiveQueue> srq_;
    test::Qp qp_;
    std::vector<unsigned> completions_;  // by wr_id
};

class PacketTarget final : public Target {
public:
    PacketTarget() {
        start_eal();
        for (const char* chip : chips) {
            test::Host& host = beds_.emplace_back(chip).b();
            host.region =
                host.pd->register_memory(host.at(guard_size, region_size), test::all_rights);
        }
    }

    /// For each opcode, the message or the response that it is part of.
    std::vector<Seed> seeds() override {
        std::vector<Seed> seeds;
        for (unsigned chip = 0; chip < chips.size(); ++chip) {
            for (unsigned opcode = 0; opcode < wire::packet_formats.size(); ++opcode) {
                if (wire::packet_formats[opcode].header_size != 0)
                    seeds.push_back(seed(chip, static_cast<wire::PacketOpcode>(opcode)));
            }
        }
        return seeds;
    }

    void run(Input input) override {
        test::Testbed& bed = beds_[input.byte() % beds_.size()];
        const QpType type = qp_types[input.byte() % qp_types.size()];
        QpTrial trial(bed, type, input.byte());
        while (!input.empty()) {
            const std::uint8_t flags = input.byte();
            const Bytes packet = input.record();
            std::ignore = wire::PacketView::parse(packet);
            trial.deliver(flags, packet, input.record());
        }
        trial.finish();
    }

private:
    static Seed seed(unsigned chip, wire::PacketOpcode opcode) {
        using enum wire::Operation;
        const wire::Operation operation = wire::operation_of(opcode);
        const wire::Service service = wire::service_of(opcode);
        const wire::PacketFormat& format = wire::packet_formats[raw(opcode)];
        const unsigned requests = operation == acknowledge          ? 0b0011
                                  : operation == atomic_acknowledge ? 0b1000
                                  : wire::is_response(operation)    ? 0b0100
                                                                    : 0;
        Seed seed;
        seed.byte(chip)
            .byte(format.xrceth != 0 ? 3 : std::ranges::find(services, service) - services.begin())
            .byte(requests);

        std::uint32_t psn = 0;
        const auto add = [&](wire::PacketOpcode each, std::size_t size) {
            const wire::Grh grh;
            Bytes packet = make_packet({.grh = raw(opcode) % 8 == 5 ? &grh : nullptr},
                                       {each, default_pkey, Qpn{}, psn++}, Bytes(size));
            flip(wire::PacketView::parse(packet)->reth(), wire::Reth::length,
                 format.starts_message && format.ends_message ? 64 : mtu + 64);
            seed.byte(raw(opcode) % 3 == 0 ? as_16b : 0).record(packet).record({});
        };
        if (!format.starts_message)
            add(wire::make_opcode(service, wire::is_response(operation) ? read_response_first
                                           : operation >= write_first && operation < read_request
                                               ? write_first
                                               : send_first),
                mtu);
        const bool bare = operation == read_request || (operation >= acknowledge && !format.ieth);
        add(opcode, bare ? 0 : format.ends_message ? 64 : mtu);
        return seed;
    }

    std::deque<test::Testbed> beds_;
};

}  // namespace

std::unique_ptr<Target> packet_target() {
    return std::make_unique<PacketTarget>();
}

}  // namespace ibdk::fuzz
