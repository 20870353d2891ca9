// The server's loop, and the nodes that it polls.
#include "lib/umad/server/server.hpp"

#include "lib/base/log.hpp"

#include <sched.h>

#include <algorithm>

namespace ibdk::umad {
namespace {

using namespace std::chrono_literals;

/// How long the loop polls memory between two looks at its descriptors.
constexpr Clock::Duration slice = 50us;
/// How long it spins without work before it sleeps.
constexpr Clock::Duration spin_time = 150us;
/// Maintenance visits every open node, so with many it is rarer and takes the same share of time.
constexpr Clock::Duration maintenance_period = 1ms;
constexpr std::size_t nodes_per_period = 8;
/// Spares a script's next command the adapter's bring-up.
constexpr Clock::Duration node_linger = 2s;
/// A port's queues take 6 MB, which is too much for each of hundreds of simulated hosts. Those
/// that are opened first, where the subnet managers are, have them at full size.
constexpr std::size_t roomy_nodes = 16;
constexpr mad::ServiceConfig lean_service{
    .max_transactions = 1024, .send_depth = 128, .receive_depth = 512};

Clock::Duration now() noexcept {
    return Clock::system().now();
}

}  // namespace

Server::Server(Host& host, Directory& directory)
    : host_(host),
      directory_(directory),
      issm_files_(directory),
      spare_descriptor_(make_attachment({})) {
    watcher_.add(issm_files_.descriptor(), [this](bool /*hung_up*/) { issm_files_.poll(); });
    listen(socket_name, [this](FileDescriptor socket, bool admitted) {
        add_client(std::move(socket), admitted);
    });
}

Server::~Server() {
    // A real port would otherwise go on naming a manager that has lost its way to the fabric.
    for (const auto& [port, node] : managers_) {
        try {
            port->service.port().modify_capabilities(0, IBV_PORT_SM);
        } catch (const std::exception& error) {
            log(LogLevel::warning, "{}: {}", port->name, error.what());
        }
    }
}

void Server::run_once() {
    const Clock::Duration start = now();
    const bool crowded = shares_cpu();
    Clock::Duration time = start;
    bool idle = false;
    while (!idle && time - start < slice) {
        const bool worked = round() != 0;
        time = now();
        if (worked)
            last_work_ = time;
        else
            idle = crowded || time - last_work_ >= spin_time;
    }

    std::erase_if(awake_, [](Session* session) { return session->doze(); });
    if ((time >= next_maintenance_ && maintain(time) != 0) || (idle && ports_.poll_all_idle() != 0))
        last_work_ = time;
    else if (idle)
        return sleep(time - last_work_);
    watcher_.dispatch(0ns);
}

std::size_t Server::round() {
    std::size_t work = 0;
    for (Session* session : awake_) {
        if (const std::size_t done = session->poll()) {
            ports_.mark_busy(session->port());
            work += done;
        }
    }
    // In this order, a simulated fabric's replies reach the client in the round of its requests.
    work += host_.step() ? 1 : 0;
    return work + ports_.poll();
}

/// Whether a client is waiting for this processor, so that spinning would only delay it.
bool Server::shares_cpu() noexcept {
    const int cpu = ::sched_getcpu();
    bool shared = false;
    for (Session* session : awake_)
        shared |= session->channel().shares_cpu(cpu);
    return shared;
}

void Server::sleep(Clock::Duration idle_time) {
    const bool may_sleep = std::ranges::all_of(awake_, &Session::prepare_to_sleep);
    watcher_.dispatch(may_sleep ? host_.longest_sleep(idle_time) : 0ns);
}

std::size_t Server::maintain(Clock::Duration now) {
    next_maintenance_ = now + maintenance_period * (1 + nodes_.size() / nodes_per_period);
    for (auto client = clients_.begin(); client != clients_.end();) {
        Client& current = *client++;
        if (const char* fault = current.session ? current.session->channel().fault() : nullptr) {
            log(LogLevel::warning, "dropped process {}: {}", current.pid, fault);
            remove_client(current);
        }
    }
    close_unused_nodes(node_linger);
    std::size_t events = 0;
    for (auto& [id, open] : nodes_)
        events += open.node->poll_events();
    return events;
}

/// The kernel sends within write(), so a client may close its port right after its last send.
void Server::finish_sends(Session& session) {
    constexpr Clock::Duration patience = 20ms;
    constexpr int fewest_rounds = 64;  // for when the thread loses its processor meanwhile
    session.wake();
    const Clock::Duration start = now();
    for (int rounds = 0; session.channel().has_input() && !session.channel().throttled() &&
                         (rounds < fewest_rounds || now() - start < patience);
         ++rounds)
        round();
}

std::shared_ptr<Node> Server::hold(std::uint32_t node) {
    auto found = nodes_.find(node);
    if (found == nodes_.end()) {
        const auto config = nodes_.size() < roomy_nodes ? mad::ServiceConfig{} : lean_service;
        OpenNode opened{
            std::make_shared<Node>(node, host_.node_name(node), host_.open(node), config)};
        found = nodes_.emplace(node, std::move(opened)).first;
        list_ports();
    }
    found->second.last_used = now();
    return found->second.node;
}

void Server::close_unused_nodes(Clock::Duration idle_time) {
    const Clock::Duration time = now();
    const std::size_t before = nodes_.size();
    for (auto entry = nodes_.begin(); entry != nodes_.end();) {
        OpenNode& open = entry->second;
        const bool used = open.node.use_count() > 1 || open.node->sending();
        if (used)
            open.last_used = time;
        const bool close = !used && time - open.last_used >= idle_time;
        entry = close ? nodes_.erase(entry) : std::next(entry);
    }
    if (nodes_.size() != before)
        list_ports();
}

void Server::list_ports() {
    std::vector<ServedPort*> ports;
    for (const auto& [id, open] : nodes_) {
        for (const auto& port : open.node->ports())
            ports.push_back(port.get());
    }
    ports_.reset(std::move(ports));
}

}  // namespace ibdk::umad
