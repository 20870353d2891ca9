// A plain libibumad program that measures MAD round trips, on whatever stack is beneath it.
#include "apps/common/command_line.hpp"
#include "lib/wire/mad.hpp"
#include "lib/wire/sm_attributes.hpp"

#include <infiniband/umad.h>

#include <algorithm>
#include <chrono>
#include <optional>

namespace ibdk::bench {
namespace {

using wire::MadHeader;
using wire::NodeInfo;
using wire::Smp;

constexpr const char* program = "ibdk-umad-rate";
constexpr int timeout_ms = 5000;

void require(bool condition, const char* failure) {
    if (!condition)
        throw std::runtime_error(failure);
}

/// Asks one node for its NodeInfo, again and again.
class Prober {
public:
    explicit Prober(const std::vector<std::uint8_t>& route) : port_(umad_open_port(nullptr, 0)) {
        require(port_ >= 0, "libibumad finds no port to open");
        agent_ = umad_register(port_, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, 0, nullptr);
        require(agent_ >= 0, "cannot register for directed-route SMPs");
        // libibumad knows the size of its header only once a port is open.
        request_.resize(umad_size() + wire::mad_size);
        reply_.resize(request_.size());
        umad_set_addr(request_.data(), raw(permissive_lid), 0, 0, 0);
        Smp& smp = smp_in(request_);
        smp[Smp::header]
            .set(MadHeader::base_version, UMAD_BASE_VERSION)
            .set(MadHeader::mgmt_class, UMAD_CLASS_SUBN_DIRECTED_ROUTE)
            .set(MadHeader::class_version, 1)
            .set(MadHeader::method, UMAD_METHOD_GET)
            .set(MadHeader::attr_id, UMAD_SM_ATTR_NODE_INFO);
        smp.set(Smp::hop_count, route.size())
            .set(Smp::dr_slid, permissive_lid)
            .set(Smp::dr_dlid, permissive_lid);
        std::ranges::copy(route, smp[Smp::initial_path].begin() + 1);
    }

    ~Prober() { umad_close_port(port_); }
    Prober(const Prober&) = delete;
    Prober& operator=(const Prober&) = delete;

    void send() {
        smp_in(request_)[Smp::header].set(MadHeader::tid, ++last_tid_);
        require(umad_send(port_, agent_, request_.data(), wire::mad_size, timeout_ms, 0) == 0,
                "a send failed");
    }

    /// Every reply must be a success, and say what the first one said.
    void receive() {
        int length = wire::mad_size;
        require(umad_recv(port_, reply_.data(), &length, timeout_ms) >= 0 &&
                    umad_status(reply_.data()) == 0,
                "a request got no reply");
        const Smp& smp = smp_in(reply_);
        const NodeInfo& node = NodeInfo::at(smp[Smp::data].data());
        first_ = first_.value_or(node);
        require(smp[Smp::header].get(MadHeader::method) == UMAD_METHOD_GET_RESP &&
                    smp.get(Smp::dr_status) == 0 && node.get(NodeInfo::node_guid) != Guid{} &&
                    std::memcmp(&node, &*first_, sizeof node) == 0,
                "a reply is wrong");
    }

private:
    static Smp& smp_in(std::vector<std::byte>& buffer) {
        return Smp::at(static_cast<std::byte*>(umad_get_mad(buffer.data())));
    }

    int port_;
    int agent_ = -1;
    std::uint32_t last_tid_ = 0;
    std::vector<std::byte> request_;
    std::vector<std::byte> reply_;
    std::optional<NodeInfo> first_;
};

int run(int argc, const char* const* argv) {
    unsigned window = 1;
    double duration_s = 1;
    std::vector<std::uint8_t> route{1};
    app::CommandLine line(program, "Measure NodeInfo round trips through libibumad; print JSON.",
                          "ibsim-run ibdk-umad-rate --route 1,2 --window 64");
    line.number("--window", "N", window, "Requests under way (default 1)", 1, 4096);
    line.real("--duration", "S", duration_s, "Seconds to run (1)", 0.001, 3600);
    const auto parse_route = [&route](const std::string& list) {
        route.clear();
        for (const std::string& port : app::split_list(list))
            route.push_back(app::parse_number(port, 1, 254));
        if (route.size() >= UMAD_SMP_MAX_HOPS)
            app::bad_usage("a route has {} hops at most", UMAD_SMP_MAX_HOPS - 1);
    };
    line.custom("--route", "PORTS", parse_route, "The port by which to leave each node (1)");
    line.parse(argc, argv);

    Prober prober(route);
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed_s = [start] {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    std::uint64_t completed = 0;
    for (unsigned i = 0; i < window; ++i)
        prober.send();
    for (; elapsed_s() < duration_s; ++completed) {
        prober.receive();
        prober.send();
    }
    for (unsigned i = 0; i < window; ++i, ++completed)
        prober.receive();
    fmt::print("{{\"completed\": {}, \"rate_per_s\": {}}}\n", completed,
               static_cast<double>(completed) / elapsed_s());
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::program,
                                  [&] { return ibdk::bench::run(argc, argv); });
}
