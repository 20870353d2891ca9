// Posting a burst of datagrams: in runs on a prepared header where possible, else one by one.
#pragma once

#include "lib/connectx/instruction_set.hpp"

namespace ibdk::connectx {

/// A send ring befriends it, and has:
/// - `instructions_`, and `prepared_`, which `prepare(ah)` builds anew if `can_prepare_`;
/// - `room()`, and `make_way(count)` for before that many WQEs are built;
/// - `put_run(isa, burst)`, which builds as many as the prepared header serves, perhaps none;
/// - `put(datagram)`, which builds or refuses any one;
/// - `ring(posted)`.
class DatagramPoster {
public:
    template <class Ring>
    static std::size_t post(Ring& ring, std::span<const Datagram> burst,
                            Refusal& refusal) noexcept {
        const auto loop = [](auto isa, Ring& self, auto datagrams, Refusal& reason) {
            const std::size_t most = std::min(datagrams.size(), self.room());
            self.make_way(most);
            const std::size_t count = self.put_run(isa, datagrams.first(most));
            if (count != datagrams.size()) [[unlikely]]
                return post_rest(self, datagrams, count, reason);
            self.ring(datagrams);
            return count;
        };
        return run_loop(ring.instructions_, loop, ring, burst, refusal);
    }

private:
    /// For when one run was not the whole burst: `count` are built already.
    template <class Ring>
    [[gnu::noinline]] static std::size_t post_rest(Ring& ring, std::span<const Datagram> burst,
                                                   std::size_t count, Refusal& refusal) noexcept {
        const auto loop = [](auto isa, Ring& self, auto rest) { return self.put_run(isa, rest); };
        const std::size_t most = std::min(burst.size(), count + ring.room());
        Refusal reason = Refusal::none;
        while (count != most && reason == Refusal::none) {
            const Datagram& next = burst[count];
            std::size_t built = 0;
            if (ring.can_prepare_ && is_plain(next)) {
                if (!ring.prepared_.serves(*next.to.ah))
                    ring.prepare(*next.to.ah);
                built =
                    run_loop(ring.instructions_, loop, ring, burst.subspan(count, most - count));
            }
            if (built == 0) {
                reason = ring.put(next);
                built = reason == Refusal::none ? 1 : 0;
            }
            count += built;
        }
        if (count != burst.size())
            refusal = count != most ? reason : Refusal::queue_full;
        ring.ring(burst.first(count));
        return count;
    }
};

}  // namespace ibdk::connectx
