// The side of a reliable connection that carries requests out, once each, and answers them.
#pragma once

#include "lib/transport/psn.hpp"
#include "lib/transport/reassembly.hpp"

#include <optional>

namespace ibdk::transport {

class Responder {
public:
    explicit Responder(Context& context) noexcept : qp_(context) { reset(); }

    /// Forgets everything in flight, and goes on from the QP's rq_psn.
    void reset() noexcept;
    /// Sends what is owed, in the order of the PSNs: reads and atomics, then one ACK or NAK.
    void progress(Budget& budget) noexcept;
    Verdict receive(const wire::PacketView& request) noexcept;

private:
    /// A read or an atomic, which is remembered so that its response can be sent again.
    struct Fetch {
        Sequence first = 0;
        Sequence end = 0;
        Sequence next = 0;   // to send; `end` when nothing is owed
        Sequence start = 0;  // where the response now being sent began
        RemoteAddress source;
        std::uint32_t length = 0;
        std::uint32_t msn = 0;
        std::optional<std::uint64_t> original;  // an atomic's result
        bool answered = false;                  // all of it has been sent at least once
    };

    struct Acknowledgement {
        Sequence sequence = 0;
        wire::AckKind kind = wire::AckKind::ack;
        std::uint8_t value = wire::Aeth::no_credits;
    };

    Fetch& slot(std::uint64_t index) noexcept { return fetches_[index % max_rd_atomic]; }

    Verdict take_expected(const wire::PacketView& request) noexcept;
    void take_duplicate(const wire::PacketView& request, Sequence sequence) noexcept;
    Outcome take_fetch(const wire::PacketView& request) noexcept;
    Outcome prepare_read(const wire::PacketView& request, Fetch& fetch) noexcept;
    Outcome execute_atomic(const wire::PacketView& request, Fetch& fetch) noexcept;
    void refuse(Outcome outcome, Sequence sequence) noexcept;

    void send_response(Fetch& fetch, std::byte* buffer) noexcept;
    void send_acknowledgement(std::byte* buffer) noexcept;

    Context& qp_;
    Reassembly reassembly_;
    Sequence expected_ = 0;
    std::uint32_t msn_ = 0;

    std::array<Fetch, max_rd_atomic> fetches_;
    std::uint64_t fetch_count_ = 0;
    std::uint64_t first_owed_ = 0;  // no fetch before this one is owed a response

    std::optional<Acknowledgement> owed_;
    /// The requester has been told where to resume, and all after that is dropped until it does.
    bool awaiting_resend_ = false;
    /// The owed NAK is fatal. The QP fails once it is sent, behind the responses before it.
    bool failing_ = false;
    std::optional<ibv_event_type> failure_event_;
};

}  // namespace ibdk::transport
