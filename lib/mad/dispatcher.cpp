#include "lib/mad/dispatcher.hpp"

#include "lib/base/log.hpp"
#include "lib/mad/directed_route.hpp"

#include <ibdk/error.hpp>

namespace ibdk::mad {
namespace {

using wire::RmppStatus;
using wire::RmppType;

/// The classes that every adapter has an agent for. It sees the others only if no agent of the
/// host wants them, which keeps the driver off their path.
bool adapter_comes_first(std::uint8_t mgmt_class) noexcept {
    return is_subnet_management(mgmt_class) || mgmt_class == UMAD_CLASS_PERF_MGMT ||
           mgmt_class == UMAD_CLASS_CONG_MGMT;
}

bool sets(const MadHeader& header, std::uint16_t attribute) noexcept {
    return is_subnet_management(header.get(MadHeader::mgmt_class)) &&
           header.get(MadHeader::method) == UMAD_METHOD_SET &&
           header.get(MadHeader::attr_id) == attribute;
}

}  // namespace

[[gnu::flatten]] std::size_t Dispatcher::receive(Channel& channel) noexcept {
    const std::size_t count = channel.receive(completions_);
    if (count == 0)
        return 0;
    const std::shared_ptr<Interceptor> intercepts = channel.is_smi() ? nullptr : interceptor.lock();
    const bool usual = !channel.is_smi() && !intercepts;
    for (const WorkCompletion& completion : std::span(completions_).first(count)) {
        Arrival arrival;
        Address& peer = mailroom_.next().peer;
        if (!channel.open(completion, arrival, peer)) [[unlikely]]
            continue;
        context_.show(Direction::in, arrival.mad, peer);
        if (usual && is_plain_gmp(arrival.mad)) [[likely]]
            dispatch(channel, arrival, peer);
        else
            take_unusual(channel, arrival, peer, intercepts.get());
    }
    mailroom_.deliver();
    channel.refill();
    return count;
}

void Dispatcher::take_unusual(Channel& channel, const Arrival& arrival, const Address& peer,
                              const Interceptor* intercepts) noexcept {
    if (!admit(channel, arrival))
        ++context_.counters.malformed;
    else if (intercepts == nullptr || !(*intercepts)(arrival.mad, peer))
        dispatch(channel, arrival, peer);
}

void Dispatcher::receive_local(Channel& smi, const Outgoing& out) noexcept {
    const Arrival arrival{out.bytes()};
    const Address peer{.ah = {.dlid = permissive_lid}, .qpn = smi_qpn, .qkey = 0};
    context_.show(Direction::in, arrival.mad, peer);
    dispatch(smi, arrival, peer);
}

inline bool Dispatcher::admit(const Channel& channel, const Arrival& arrival) const noexcept {
    const MadHeader& header = MadHeader::at(arrival.mad.data());
    const std::uint8_t mgmt_class = header.get(MadHeader::mgmt_class);
    const bool known_version = header.get(MadHeader::base_version) == UMAD_BASE_VERSION
                                   ? arrival.mad.size() == mad_size
                                   : context_.omni_path && wire::opa::is_opa(header);
    return known_version && is_subnet_management(mgmt_class) == channel.is_smi() &&
           (mgmt_class != UMAD_CLASS_SUBN_DIRECTED_ROUTE ||
            route_arrival(arrival.mad, context_.port.number()));
}

inline void Dispatcher::dispatch(Channel& channel, const Arrival& arrival,
                                 const Address& peer) noexcept {
    if (is_rmpp(arrival.mad) && take_segment(arrival, peer)) [[unlikely]]
        return;
    const MadHeader& header = MadHeader::at(arrival.mad.data());
    if (!is_response(header))
        return take_request(channel, arrival, peer);
    // The trap that it represses may be the adapter's own.
    if (header.get(MadHeader::method) == UMAD_METHOD_TRAP_REPRESS &&
        requester_.counterpart(header, peer) == nullptr && offer_to_adapter(channel, arrival, peer))
        return;
    take_response(arrival, peer);
}

inline void Dispatcher::post(AgentState& agent, const Arrival& arrival, const Address& peer,
                             Outcome outcome, std::uint64_t cookie) noexcept {
    if (arrival.completion == nullptr) [[unlikely]]
        return mailroom_.post_copy(agent, {arrival.mad, cookie, peer, outcome});
    Message& message = mailroom_.add(agent);
    message.mad = arrival.mad;
    message.cookie = cookie;
    message.outcome = outcome;
}

inline void Dispatcher::take_request(Channel& channel, const Arrival& arrival,
                                     const Address& peer) noexcept {
    AgentState* const agent = agents_.claimant(arrival.mad.data());
    if (agent == nullptr) [[unlikely]]
        return take_unclaimed(channel, arrival, peer);
    if (!adapter_comes_first(agent->config.mgmt_class) || !offer_to_adapter(channel, arrival, peer))
        post(*agent, arrival, peer, Outcome::received);
}

void Dispatcher::take_unclaimed(Channel& channel, const Arrival& arrival,
                                const Address& peer) noexcept {
    if (offer_to_adapter(channel, arrival, peer))
        return;
    ++context_.counters.unclaimed;
    MadHeader& header = MadHeader::at(arrival.mad.data());
    const std::uint8_t method = header.get(MadHeader::method);
    if (method == UMAD_METHOD_GET || method == UMAD_METHOD_SET) {
        header.set(MadHeader::method, UMAD_METHOD_GET_RESP)
            .set(MadHeader::status, UMAD_STATUS_ATTR_NOT_SUPPORTED);
        reply(channel, arrival, peer, arrival.mad);
    }
}

inline void Dispatcher::take_response(const Arrival& arrival, const Address& peer) noexcept {
    const MadHeader& header = MadHeader::at(arrival.mad.data());
    if (Transaction* const transaction = requester_.counterpart(header, peer)) [[likely]] {
        AgentState& agent = *transaction->agent;
        if (agent.config.follow_redirects &&
            (header.get(MadHeader::status) & UMAD_STATUS_REDIRECT) != 0 &&
            requester_.redirect(*transaction, arrival.mad.data()))
            return;
        return post(agent, arrival, peer, Outcome::answered, requester_.answer(*transaction));
    }
    // An agent that does RMPP itself needs the segments after the first.
    AgentState* const agent = agents_.find(header.get(MadHeader::tid) >> 32);
    if (agent != nullptr && is_rmpp(arrival.mad))
        post(*agent, arrival, peer, Outcome::received);
    else
        ++context_.counters.unmatched;
}

/// False if the MAD is for no agent that leaves RMPP to the service.
bool Dispatcher::take_segment(const Arrival& arrival, const Address& peer) noexcept {
    const std::byte* const mad = arrival.mad.data();
    const MadHeader& header = MadHeader::at(mad);
    const RmppHeader& rmpp = RmppHeader::at(mad);
    const RmppType type = rmpp.get(RmppHeader::type);
    const bool response = is_response(header);
    // A request's DATA starts something new, even if this port is still sending a response to it.
    Transaction* const transaction =
        response || type != RmppType::data ? requester_.counterpart(header, peer) : nullptr;
    AgentState* const agent = transaction != nullptr ? transaction->agent
                              : response ? agents_.find(header.get(MadHeader::tid) >> 32)
                                         : agents_.claimant(mad);
    if (agent == nullptr || !agent->config.rmpp)
        return false;

    const bool known_version = rmpp.get(RmppHeader::version) == UMAD_RMPP_VERSION;
    if (known_version && type == RmppType::data) {
        take_data(*agent, transaction, arrival, peer);
    } else if (known_version && type == RmppType::ack) {
        if (transaction != nullptr && transaction->rmpp)
            requester_.acknowledge(*transaction, mad);
    } else {
        // Never in answer to a STOP or an ABORT, or two ports could go on for ever.
        const bool final = type == RmppType::stop || type == RmppType::abort;
        if (!final)
            send_control(
                gsi_, mad, peer,
                {.type = RmppType::abort,
                 .status = known_version ? RmppStatus::bad_type : RmppStatus::unsupported_version});
        if (rmpp_.abandon(mad, peer) || transaction != nullptr || !final)
            ++context_.counters.rmpp_aborts;
        if (transaction != nullptr)
            requester_.end(*transaction, Outcome::aborted);
    }
    return true;
}

void Dispatcher::take_data(AgentState& agent, Transaction* transaction, const Arrival& arrival,
                           const Address& peer) noexcept {
    using Interest = RmppReceiver::Interest;
    const Interest interest = transaction != nullptr                           ? Interest::response
                              : is_response(MadHeader::at(arrival.mad.data())) ? Interest::none
                                                                               : Interest::request;
    RmppReceiver::Result result = rmpp_.take(arrival.mad, peer, interest);
    if (!result.message.empty()) {
        Message message{.peer = peer};
        if (transaction != nullptr) {
            message.cookie = requester_.answer(*transaction);
            message.outcome = Outcome::answered;
        }
        mailroom_.post_whole(agent, message, std::move(result.message));
    } else if (transaction != nullptr && result.refused) {
        requester_.end(*transaction, Outcome::aborted);
    } else if (transaction != nullptr && result.advanced) {
        requester_.extend(*transaction);
    }
}

/// False if the adapter leaves the MAD to the host.
bool Dispatcher::offer_to_adapter(Channel& channel, const Arrival& arrival,
                                  const Address& peer) noexcept {
    const MadHeader& header = MadHeader::at(arrival.mad.data());
    // The adapter looks a QP's key up as it sends. What it holds must leave before the table
    // changes, or it would leave on whichever partition takes the index.
    const bool sets_pkeys = sets(header, UMAD_SM_ATTR_PKEY_TABLE) ||
                            (context_.omni_path && sets(header, wire::opa::attribute::aggregate));
    if (sets_pkeys) {
        gsi_.quiesce();
        gsi_.doubt_arrivals(context_.port.state());
    }

    alignas(umad_hdr) std::array<std::byte, max_opa_mad_size> room{};
    const std::span answer(room.data(), full_size(header));
    std::size_t length = mad_size;
    try {
        const MadVerdict verdict = context_.port.process_mad(
            arrival.mad, answer, arrival.completion, arrival.grh, &length);
        if (verdict == MadVerdict::declined)
            return false;
        ++context_.counters.adapter_handled;
        if (verdict == MadVerdict::replied)
            reply(channel, arrival, peer, answer.first(length));
        else if (verdict == MadVerdict::forward)
            forward_to_manager(channel, arrival.mad);
        // Events come too late for the next send, and a move to Armed raises none.
        if (sets_pkeys || sets(header, UMAD_SM_ATTR_PORT_INFO) ||
            sets(header, UMAD_SM_ATTR_GUID_INFO) ||
            sets(header, wire::opa::attribute::port_state_info)) {
            context_.port.refresh();
            context_.follow_port();
        }
    } catch (const std::exception& error) {
        // Not a warning: any peer can cause it, with a wrong M_Key.
        ++context_.counters.adapter_errors;
        log(LogLevel::debug, "{}: {}", context_.device->info().name, error.what());
    }
    return true;
}

/// For the traps that some firmware leaves to the host to send.
void Dispatcher::forward_to_manager(Channel& channel, std::span<const std::byte> mad) noexcept {
    const ibv_port_attr& port = context_.state().attr;
    if (port.sm_lid == 0 || channel.full()) {
        ++(port.sm_lid == 0 ? context_.counters.unclaimed : context_.counters.overflows);
        return;
    }
    Address manager{.ah = {.dlid = Lid{port.sm_lid}, .sl = port.sm_sl}, .qpn = smi_qpn, .qkey = 0};
    if (!channel.is_smi()) {
        manager = {.ah = manager.ah, .pkey = default_pkey};
        context_.resolve(manager);
    }
    Outgoing& out = channel.prepare(manager);
    copy_mad(out.mad, mad);
    out.buffer.length = mad.size();
    channel.commit(out);
}

void Dispatcher::reply(Channel& channel, const Arrival& request, const Address& peer,
                       std::span<std::byte> mad) noexcept {
    const MadHeader& header = MadHeader::at(mad.data());
    const bool directed = header.get(MadHeader::mgmt_class) == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
    if (directed)
        wire::Smp::at(mad.data()).set(wire::Smp::returning, true);
    if (request.completion == nullptr) {
        context_.show(Direction::in, mad, peer);
        return take_response({mad}, peer);
    }

    const Heading route = directed ? route_departure(mad, context_.port.number()) : Heading::wire;
    if (route == Heading::invalid) {
        ++context_.counters.malformed;
    } else if (channel.full()) {
        ++context_.counters.overflows;
    } else {
        Outgoing& out = channel.prepare(peer);
        copy_mad(out.mad, mad);
        out.buffer.length = mad.size();
        channel.commit(out, route == Heading::local);
    }
}

}  // namespace ibdk::mad
