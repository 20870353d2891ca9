// Echo transactions between two ports, through libibumad and whatever is beneath it.
#include "apps/bench/gsi_count/echo.hpp"

#include <infiniband/umad.h>

#include <climits>

namespace ibdk::bench {
namespace {

constexpr const char* program = "ibdk-gsi-count-umad";

struct Envelope {
    ib_user_mad_t& header() noexcept { return *reinterpret_cast<ib_user_mad_t*>(bytes.data()); }
    umad_vendor_packet& mad() noexcept {
        return *reinterpret_cast<umad_vendor_packet*>(header().data);
    }

    alignas(8) std::array<std::byte, sizeof(ib_user_mad_t) + sizeof(umad_vendor_packet)> bytes{};
};

class UmadPort {
public:
    UmadPort(const char* adapter, bool echoing) : port_(umad_open_port(adapter, 1)) {
        require(port_ >= 0 && umad_size() == sizeof(ib_user_mad_t), "cannot open a port");
        umad_port_t state{};
        require(umad_get_port(adapter, 1, &state) == 0, "cannot query a port");
        lid_ = static_cast<int>(state.base_lid);
        umad_release_port(&state);

        std::array<long, 128 / CHAR_BIT / sizeof(long)> methods{1L << UMAD_METHOD_GET};
        auto oui = echo_oui;
        agent_ =
            umad_register_oui(port_, echo_class, 0, oui.data(), echoing ? methods.data() : nullptr);
        require(agent_ >= 0, "cannot register");
    }

    ~UmadPort() { umad_close_port(port_); }
    UmadPort(const UmadPort&) = delete;
    UmadPort& operator=(const UmadPort&) = delete;

    int lid() const noexcept { return lid_; }

    void send(Envelope& envelope, int timeout_ms) const {
        require(umad_send(port_, agent_, &envelope, sizeof envelope.mad(), timeout_ms, 0) == 0,
                "a send failed");
    }

    void receive(Envelope& envelope) const {
        // Without a timeout libibumad saves a poll(), so that is tried first.
        for (const int timeout_ms : {0, echo_timeout_ms}) {
            int length = sizeof envelope.mad();
            if (umad_recv(port_, &envelope, &length, timeout_ms) >= 0)
                return require(envelope.header().status == 0, "a request got no reply");
        }
        require(false, "nothing arrived");
    }

private:
    int port_;
    int agent_ = -1;
    int lid_ = 0;
};

int run(int argc, const char* const* argv) {
    app::CommandLine line(program, "Time GSI transactions through libibumad; print JSON.",
                          "ibdk-guest --sim mlx5,mlx5 --icount -- "
                          "sh -c 'opensm --once >&2; ibdk-gsi-count-umad'");
    EchoOptions options;
    options.add_to(line);
    line.parse(argc, argv);

    char adapters[2][UMAD_CA_NAME_LEN];
    require(umad_get_cas_names(adapters, 2) == 2, "this needs two adapters");
    const UmadPort near(adapters[0], false);
    const UmadPort far(adapters[1], true);

    std::vector<Envelope> requests(options.window);
    for (unsigned place = 0; place < options.window; ++place) {
        requests[place].mad() = make_request(place);
        umad_set_addr(&requests[place], far.lid(), 1, 0, static_cast<int>(UMAD_QKEY));
    }
    std::uint32_t sequence = 0;
    Envelope arrival;
    print_samples(options, [&] {
        for (Envelope& request : requests) {
            renew(request.mad(), sequence++);
            near.send(request, echo_timeout_ms);
        }
        for (unsigned i = 0; i < options.window; ++i) {
            far.receive(arrival);
            arrival.mad().mad_hdr.method = UMAD_METHOD_GET_RESP;
            arrival.header().addr.qkey = htobe32(UMAD_QKEY);
            far.send(arrival, 0);
        }
        for (Envelope& request : requests) {
            near.receive(arrival);
            require(echoes(&arrival.mad(), request.mad()), "a reply is wrong");
        }
    });
    return app::exit_success;
}

}  // namespace
}  // namespace ibdk::bench

int main(int argc, char** argv) {
    return ibdk::app::run_program(ibdk::bench::program,
                                  [&] { return ibdk::bench::run(argc, argv); });
}
