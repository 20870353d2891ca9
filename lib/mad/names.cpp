#include <ibdk/mad.hpp>

namespace ibdk::mad {

std::string_view to_string(SendRefusal refusal) noexcept {
    switch (refusal) {
    case SendRefusal::none: return "not refused";
    case SendRefusal::busy: return "too much is outstanding";
    case SendRefusal::malformed: return "the MAD or its address is malformed";
    case SendRefusal::duplicate_tid: return "the transaction is already under way";
    case SendRefusal::bad_route: return "the directed route cannot start at this port";
    case SendRefusal::no_smi: return "the adapter's firmware keeps QP 0";
    }
    return "unknown";
}

std::string_view to_string(Outcome outcome) noexcept {
    switch (outcome) {
    case Outcome::received: return "received";
    case Outcome::answered: return "answered";
    case Outcome::sent: return "sent";
    case Outcome::timed_out: return "timed out";
    case Outcome::cancelled: return "cancelled";
    case Outcome::no_pkey: return "the P_Key is not in the port's table";
    case Outcome::aborted: return "the RMPP transfer was aborted";
    case Outcome::failed: return "the adapter could not send it";
    }
    return "unknown";
}

std::vector<std::pair<std::string_view, std::uint64_t>> Counters::named() const {
    return {
        {"sent", sent},
        {"received", received},
        {"answered", answered},
        {"retries", retries},
        {"timeouts", timeouts},
        {"cancelled", cancelled},
        {"redirects", redirects},
        {"no_pkey", no_pkey},
        {"send_errors", send_errors},
        {"receive_errors", receive_errors},
        {"malformed", malformed},
        {"unclaimed", unclaimed},
        {"unmatched", unmatched},
        {"overflows", overflows},
        {"adapter_handled", adapter_handled},
        {"adapter_errors", adapter_errors},
        {"rmpp_sent", rmpp_sent},
        {"rmpp_received", rmpp_received},
        {"rmpp_aborts", rmpp_aborts},
        {"qps_created", qps_created},
        {"qps_destroyed", qps_destroyed},
        {"qp_recoveries", qp_recoveries},
    };
}

}  // namespace ibdk::mad
