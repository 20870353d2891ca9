// umad-load COUNT WINDOW: NodeInfo round trips to the next hop, through any libibumad.
#include "client.hpp"

#include <chrono>
#include <cstdio>

namespace {

void run(std::uint32_t count, std::uint32_t window) {
    const peer::Port port;
    const int agent = port.add_agent(UMAD_CLASS_SUBN_DIRECTED_ROUTE);
    peer::Buffer query = peer::node_info_query(0, {1});
    peer::Buffer reply;
    const auto start = std::chrono::steady_clock::now();
    for (std::uint32_t sent = 0, done = 0; done < count; ++done) {
        for (; sent < count && sent - done < window; ++sent) {
            query.mad().tid = htobe64(sent);
            if (umad_send(port.id, agent, query.umad(), query.length, peer::patience_ms, 0) != 0)
                throw std::runtime_error("cannot send");
        }
        if (port.receive(reply) != agent || umad_status(reply.umad()) != 0 || reply.tid() != done ||
            reply.mad().method != UMAD_METHOD_GET_RESP)
            throw std::runtime_error("no answer to query " + std::to_string(done));
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("%u round trips, %.0f a second\n", count, count / elapsed.count());
}

}  // namespace

int main(int argc, char** argv) {
    try {
        if (argc != 3)
            throw std::runtime_error("usage: umad-load COUNT WINDOW");
        run(std::stoul(argv[1]), std::stoul(argv[2]));
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "umad-load: %s\n", error.what());
        return 1;
    }
}
