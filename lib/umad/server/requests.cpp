// The server's clients, and its answers to their requests.
#include "lib/umad/server/server.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/log.hpp"

namespace ibdk::umad {
namespace {

Session& session_of(Server::Client& client) {
    if (!client.session)
        reject("no port is open on this connection");
    return *client.session;
}

}  // namespace

void Server::listen(const std::string& name, std::function<void(FileDescriptor, bool)> accept) {
    const int listener = listeners_.emplace_back(directory_.listen(name)).get();
    watcher_.add(listener, [this, listener, accept = std::move(accept)](bool /*hung_up*/) {
        try {
            while (FileDescriptor socket = accept_from(listener)) {
                const bool admitted = directory_.admits(socket.get());
                accept(std::move(socket), admitted);
            }
        } catch (const Error& error) {
            log(LogLevel::warning, "turned a client away: {}", error.what());
        }
    });
}

FileDescriptor Server::accept_from(int listener) {
    const auto accept = [listener] {
        return FileDescriptor(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    };
    FileDescriptor socket = accept();
    if (socket || (errno != EMFILE && errno != ENFILE))
        return socket;
    // Left in the queue, the connection would keep the loop awake and its client waiting.
    spare_descriptor_ = FileDescriptor();
    const bool waited = static_cast<bool>(accept());
    spare_descriptor_ = make_attachment({});
    if (waited)
        fail(std::errc::too_many_files_open, "too many open files; raise `ulimit -Hn`");
    return {};
}

void Server::add_client(FileDescriptor socket, bool admitted) {
    std::list<Client> added(1);
    Client& client = added.front();
    client.pid = peer_credentials(socket.get()).pid;
    client.admitted = admitted;
    client.socket = std::move(socket);
    client.socket_watch =
        watcher_.add(client.socket.get(), [this, &client](bool /*hung_up*/) { serve(client); });
    clients_.splice(clients_.end(), added);
}

void Server::remove_client(Client& client) {
    if (client.session) {
        finish_sends(*client.session);
        std::erase(awake_, client.session.get());
    }
    watcher_.remove(client.bell_watch);
    watcher_.remove(client.socket_watch);
    clients_.remove_if([&](const Client& other) { return &other == &client; });
}

void Server::serve(Client& client) {
    try {
        const std::optional<Packet> packet = receive_packet(client.socket.get());
        if (!packet)
            return remove_client(client);
        Reply reply;
        Answer result;
        try {
            result = answer(client, packet->bytes);
            reply.value = result.value;
        } catch (const Error& error) {
            reply.error = static_cast<int>(error.code());
            result.text = error.what();
        } catch (const std::exception& error) {
            reply.error = EIO;
            result.text = error.what();
        }
        std::string bytes;
        append_record(bytes, reply);
        bytes += result.text.substr(0, max_text);
        send_packet(client.socket.get(), bytes, result.attachments);
        if (client.admitted)
            return;
    } catch (const Error& error) {
        log(LogLevel::info, "dropped process {}: {}", client.pid, error.what());
    }
    remove_client(client);
}

Server::Answer Server::answer(Client& client, std::string_view packet) {
    if (!client.admitted)
        fail(std::errc::permission_denied, "ibdk-serve admits only its own user and --group");
    const std::optional<Request> request = take_record<Request>(packet);
    if (!request || request->version != protocol_version)
        fail(std::errc::protocol_error, "the client and the server are of different ibdk releases");
    // Opening an issm file takes effect before whatever its holder does next.
    issm_files_.poll();

    Answer result;
    switch (request->operation) {
    case Operation::describe:
        result.attachments.push_back(make_attachment(hold(host_.find_node(packet))->describe()));
        return result;
    case Operation::locate_issm: return {.text = locate_issm(*request, packet)};
    case Operation::open_port: return open_port(client, *request, packet);
    case Operation::register_agent:
        return {.value = session_of(client).register_agent(request->registration)};
    case Operation::unregister_agent:
        finish_sends(session_of(client));
        client.session->unregister_agent(request->agent);
        return result;
    case Operation::execute:
    case Operation::execute_json: {
        const Command command{.line = packet,
                              .json = request->operation == Operation::execute_json,
                              .from_owner =
                                  peer_credentials(client.socket.get()).uid == ::geteuid()};
        result.attachments.push_back(make_attachment(host_.execute(command)));
        return result;
    }
    }
    reject("unknown request {}", raw(request->operation));
}

Server::Answer Server::open_port(Client& client, const Request& request,
                                 std::string_view node_name) {
    if (client.session)
        reject("a port is already open on this connection");
    const std::shared_ptr<Node> node = hold(host_.find_node(node_name));
    Answer result;
    auto session = std::make_unique<Session>(node, node->port(request.adapter, request.port),
                                             awake_, result.attachments);
    client.bell_watch = watcher_.add(session->channel().bell(), [this, &client](bool hung_up) {
        if (hung_up)
            return remove_client(client);
        client.session->channel().drain_bell();
        client.session->wake();
    });
    client.session = std::move(session);
    return result;
}

std::string Server::locate_issm(const Request& request, std::string_view node_name) {
    const std::shared_ptr<Node> node = hold(host_.find_node(node_name));
    ServedPort& port = node->port(request.adapter, request.port);
    std::string name = fmt::format("issm{}.{}.{}", node->id(), request.adapter, request.port);
    issm_files_.provide(
        name, [this, id = node->id(), request](bool held) { set_is_sm(id, request, held); });
    if (!managers_.contains(&port))
        port.awaited_issm = &issm_files_;
    return name;
}

void Server::set_is_sm(std::uint32_t node_id, const Request& request, bool held) noexcept {
    try {
        std::shared_ptr<Node> node = hold(node_id);
        ServedPort& port = node->port(request.adapter, request.port);
        port.awaited_issm = nullptr;
        if (held)
            managers_.emplace(&port, std::move(node));
        else
            managers_.erase(&port);
        port.service.port().modify_capabilities(held ? IBV_PORT_SM : 0, held ? 0 : IBV_PORT_SM);
    } catch (const std::exception& error) {
        log(LogLevel::warning, "cannot change IsSM: {}", error.what());
    }
}

}  // namespace ibdk::umad
