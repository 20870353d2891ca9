#include "apps/perf/measure.hpp"

#include "apps/common/progress.hpp"
#include "apps/perf/receiver.hpp"
#include "apps/perf/sender.hpp"

namespace ibdk::perf {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds stall_limit = 30s;

double in_seconds(Clock::Duration time) noexcept {
    return std::chrono::duration<double>(time).count();
}

class Measurement {
public:
    Measurement(Station& station, Peer& peer, const Plan& plan)
        : station_(station),
          peer_(peer),
          plan_(plan),
          endpoint_(station.near(), plan),
          sender_(endpoint_),
          samples_(plan.count * plan.qps) {
        if (plan.latency && plan.notifies())
            echoes_.emplace(endpoint_);
        endpoint_.connect(peer.open(plan, endpoint_.address()));
    }

    Result run() {
        const auto retransmits_before = station_.retransmits();
        const Clock::Duration start = now_ = last_work_ = station_.now();
        if (plan_.latency)
            ping_pong();
        else
            stream();

        Result result{.plan = plan_,
                      .path_mtu = endpoint_.peer().mtu,
                      .tally = sender_.tally(),
                      .seconds = in_seconds(now_ - start),
                      .latency = samples_.summary()};
        result.peak_rate_per_s = std::max(peak_rate_per_s_, result.rate_per_s());
        reconcile(result, peer_.settle(app::stop_requested() ? 0 : sender_.tally().done));
        if (retransmits_before)
            result.retransmits = *station_.retransmits() - *retransmits_before;
        return result;
    }

private:
    /// Keeps the send queues full.
    void stream() {
        // Nothing slows an unreliable sender, so one that is verified waits for the target after
        // each queueful.
        const std::uint64_t stride = plan_.verify && !plan_.reliable() ? plan_.rx_depth : max_count;
        mark_time_ = now_;
        for (std::uint64_t limit = 0; limit != plan_.count && going();) {
            if (limit != 0 && peer_.settle(sender_.posted()).errors != 0)
                return;
            limit = std::min(limit + stride, plan_.count);
            while (sender_.tally().done != limit * plan_.qps && going()) {
                const std::size_t posted = sender_.post(limit, now_ = station_.now());
                turn(posted + peer_.poll(), &samples_);
                track_peak();
            }
        }
    }

    /// One message at a time. As in perftest, an answered send or write counts half the round
    /// trip, and a read or an atomic all of it.
    void ping_pong() {
        const auto answers = [&] { return (echoes_ ? echoes_->tally() : sender_.tally()).done; };
        for (std::uint64_t number = 1; number <= plan_.count && going(); ++number) {
            const Clock::Duration start = station_.now();
            while (answers() < number && going())
                turn(sender_.post(number, start) + peer_.poll());
            if (answers() == number)
                samples_.add((station_.now() - start) / (echoes_ ? 2 : 1));
        }
        while (sender_.in_flight() != 0 && going())
            turn(peer_.poll());
    }

    void turn(std::size_t work, Samples* samples = nullptr) {
        now_ = station_.turn(work != 0 || worked_);
        work += sender_.poll(now_, samples) + (echoes_ ? echoes_->poll() : 0);
        worked_ = work != 0;
        if (worked_)
            last_work_ = now_;
        // Seldom, so that reading the clock does not show in the figures.
        if (++turns_ % 256 == 0)
            progress_.update();
    }

    bool stalled() const noexcept { return now_ - last_work_ > stall_limit; }
    bool going() const noexcept {
        return sender_.tally().errors == 0 && (!echoes_ || echoes_->tally().errors == 0) &&
               !stalled() && !app::stop_requested();
    }

    /// The best rate over a tenth of the run, or over four queuefuls if that is more.
    void track_peak() noexcept {
        const std::uint64_t done = sender_.tally().done - mark_done_;
        if (done < std::max<std::uint64_t>(plan_.count / 10, 4 * plan_.tx_depth) * plan_.qps)
            return;
        peak_rate_per_s_ = std::max(peak_rate_per_s_, done / in_seconds(now_ - mark_time_));
        mark_done_ += done;
        mark_time_ = now_;
    }

    /// Compares what was sent with what the target saw.
    void reconcile(Result& result, const Tally& target) const {
        Tally& tally = result.tally;
        tally.add_errors_of(target);
        if (echoes_)
            tally.add_errors_of(echoes_->tally());
        if (stalled())
            tally.add_error(fmt::format("nothing completed for {} s", stall_limit.count()));
        if (!plan_.fetches())
            tally.verified = target.verified;
        const bool counted = plan_.notifies() || plan_.operation == Operation::atomic;
        if (!counted || tally.errors != 0 || app::stop_requested() || target.done == tally.done)
            return;

        const bool lost = !plan_.reliable() && target.done < tally.done;
        result.lost = lost ? tally.done - target.done : 0;
        if (!lost || target.done == 0 || (plan_.verify && !plan_.lossy))
            tally.add_error(fmt::format("{} messages completed, but the target counted {}",
                                        tally.done, target.done));
    }

    Station& station_;
    Peer& peer_;
    const Plan& plan_;
    Endpoint endpoint_;
    Sender sender_;
    std::optional<Receiver> echoes_;
    Samples samples_;

    Clock::Duration now_{};
    Clock::Duration last_work_{};
    bool worked_ = false;
    Clock::Duration mark_time_{};
    std::uint64_t mark_done_ = 0;
    double peak_rate_per_s_ = 0;
    unsigned turns_ = 0;
    app::Progress progress_{[this] {
        return fmt::format("{} of {} messages of {} bytes", sender_.tally().done,
                           plan_.count * plan_.qps, plan_.size);
    }};
};

}  // namespace

Result measure(Station& station, Peer& peer, const Plan& plan) {
    return Measurement(station, peer, plan).run();
}

}  // namespace ibdk::perf
