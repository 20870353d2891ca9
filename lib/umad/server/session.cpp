#include "lib/umad/server/session.hpp"

#include "lib/base/fail.hpp"

#include <algorithm>

namespace ibdk::umad {
namespace {

constexpr unsigned checks_before_dozing = 8;

mad::Address to_address(const ib_mad_addr_t& from) noexcept {
    // The masks keep a client's stray bits out of the neighbouring fields of a WQE.
    mad::Address to{.ah = {.dlid = Lid{be16toh(from.lid)},
                           .sl = static_cast<std::uint8_t>(from.sl & 0xf),
                           .src_path_bits = static_cast<std::uint8_t>(from.path_bits & 0x7f)},
                    .qpn = Qpn{be32toh(from.qpn) & 0xff'ffff},
                    // As in the kernel, which ignores the Q_Key that a client names.
                    .qkey = gsi_qkey,
                    .pkey_index = from.pkey_index};
    if (from.grh_present != 0) {
        to.ah.is_global = true;
        to.ah.sgid_index = from.gid_index;
        to.ah.hop_limit = from.hop_limit;
        to.ah.traffic_class = from.traffic_class;
        to.ah.flow_label = be32toh(from.flow_label) & 0xf'ffff;
        std::ranges::copy(from.gid, to.ah.dgid.begin());
    }
    return to;
}

/// `to` is blank.
void write_address(ib_mad_addr_t& to, const mad::Address& from) noexcept {
    to.qpn = htobe32(raw(from.qpn));
    to.lid = htobe16(raw(from.ah.dlid));
    to.sl = from.ah.sl;
    to.path_bits = from.ah.src_path_bits;
    to.pkey_index = from.pkey_index;
    if (from.ah.is_global) {
        to.grh_present = 1;
        to.gid_index = from.ah.sgid_index;
        to.hop_limit = from.ah.hop_limit;
        to.traffic_class = from.ah.traffic_class;
        to.flow_label = htobe32(from.ah.flow_label);
        std::ranges::copy(from.ah.dgid, to.gid);
    }
}

/// An errno value for umad_status().
int status_of(mad::Outcome outcome) noexcept {
    switch (outcome) {
    case mad::Outcome::timed_out: return ETIMEDOUT;
    case mad::Outcome::no_pkey: return EINVAL;
    case mad::Outcome::aborted: return ECONNABORTED;
    default: return EIO;
    }
}

}  // namespace

Session::Session(std::shared_ptr<Node> node, ServedPort& port, AwakeList& awake,
                 std::vector<FileDescriptor>& for_client)
    : node_(std::move(node)), port_(port), awake_list_(awake), channel_(for_client) {}

std::uint32_t Session::register_agent(const Registration& registration) {
    const std::uint32_t number =
        std::find(agents_.begin(), agents_.end(), nullptr) - agents_.begin();
    if (number == max_agents)
        fail(std::errc::not_enough_memory, "an open port has at most {} agents", max_agents);
    if (registration.rmpp_version > UMAD_RMPP_VERSION)
        reject("there is no RMPP version {}", registration.rmpp_version);

    mad::AgentConfig config{.mgmt_class = registration.mgmt_class,
                            .class_version = registration.class_version,
                            .oui = registration.oui,
                            .rmpp = registration.rmpp_version != 0 && registration.user_rmpp == 0};
    if (config.mgmt_class != 0) {
        config.methods = registration.method_mask[1];
        config.methods <<= 64;
        config.methods |= registration.method_mask[0];
    }
    const auto handler = [this, number](mad::Agent& /*agent*/, std::span<mad::Message> burst) {
        for (const mad::Message& message : burst)
            deliver(number, message);
        channel_.publish();
        wake();
        return burst.size();
    };
    agents_.resize(std::max<std::size_t>(agents_.size(), number + 1));
    agents_[number] = std::make_unique<mad::Agent>(port_.service, config, handler);
    return number;
}

void Session::unregister_agent(std::uint32_t number) {
    if (number >= agents_.size() || !agents_[number])
        reject("agent {} is not registered", number);
    agents_[number].reset();
}

std::size_t Session::agent_count() const noexcept {
    return std::ranges::count_if(agents_, [](const auto& agent) { return agent != nullptr; });
}

std::size_t Session::outstanding() const noexcept {
    std::size_t count = 0;
    for (const auto& agent : agents_)
        count += agent ? agent->outstanding() : 0;
    return count;
}

std::size_t Session::poll() {
    std::size_t work = channel_.drain_backlog();
    if (!channel_.throttled() && channel_.look()) {
        if (port_.awaited_issm != nullptr)
            port_.awaited_issm->poll();
        std::span<const ChannelEnd::Message> burst = channel_.front();
        burst = burst.first(std::min(burst.size(), port_.room(outstanding())));
        while (const std::size_t count = burst.empty() ? 0 : send(burst)) {
            channel_.pop(count);
            burst = burst.subspan(count);
            work += count;
        }
        port_.service.flush();
        work += channel_.release();
    }
    if (work != 0)
        wake();
    return work;
}

std::size_t Session::send(std::span<const ChannelEnd::Message> burst) {
    const std::uint32_t number = burst.front().header.agent_id;
    if (number >= agents_.size() || !agents_[number]) {
        ++counters_.failed;
        return 1;
    }
    std::size_t count = 0;
    for (; count < burst.size() && burst[count].header.agent_id == number; ++count) {
        const auto& [header, mad] = burst[count];
        addresses_[count] = to_address(header.addr);
        sends_[count] = {.mad = mad,
                         .to = &addresses_[count],
                         .cookie = header.timeout_ms | std::uint64_t{header.retries} << 32,
                         .timeout_ms = header.timeout_ms,
                         .retries = header.retries};
    }
    mad::Agent& agent = *agents_[number];
    const std::size_t sent = agent.send(std::span(sends_).first(count));
    counters_.sent += sent;
    if (sent == count || agent.refusal() == mad::SendRefusal::busy)
        return sent;
    return_failed(burst[sent].header, burst[sent].mad, EINVAL);
    channel_.publish();
    return sent + 1;
}

void Session::deliver(std::uint32_t agent, const mad::Message& message) {
    if (message.outcome == mad::Outcome::received && channel_.throttled()) {
        ++counters_.dropped;
    } else if (message.outcome == mad::Outcome::received ||
               message.outcome == mad::Outcome::answered) {
        ++counters_.received;
        ib_user_mad& header = channel_.push(message.mad);
        header.agent_id = agent;
        write_address(header.addr, message.peer);
    } else {
        ib_user_mad header{.agent_id = agent,
                           .timeout_ms = static_cast<std::uint32_t>(message.cookie),
                           .retries = static_cast<std::uint32_t>(message.cookie >> 32)};
        write_address(header.addr, message.peer);
        return_failed(header, message.mad, status_of(message.outcome));
    }
}

/// As from the kernel, a failed send comes back as its common header alone. A client that asked
/// for no response does not expect it, unless an RMPP transfer went unacknowledged.
void Session::return_failed(ib_user_mad header, std::span<const std::byte> mad, int error) {
    ++counters_.failed;
    if (header.timeout_ms == 0 && error != ETIMEDOUT)
        return;
    header.status = error;
    header.length = sizeof header + sizeof(umad_hdr);
    channel_.push(mad.first(sizeof(umad_hdr))) = header;
}

void Session::wake() {
    idle_checks_ = 0;
    channel_.unpark();
    if (!std::exchange(awake_, true))
        awake_list_.push_back(this);
}

bool Session::doze() noexcept {
    channel_.ring_if_unread();
    // A send that waits for room in the MAD layer is offered again in every round.
    const bool waits_for_room = channel_.has_input() && !channel_.throttled();
    if (++idle_checks_ < checks_before_dozing || waits_for_room || !channel_.park())
        return false;
    awake_ = false;
    return true;
}

}  // namespace ibdk::umad
