// A completion queue, whatever its entries look like.
#pragma once

#include "lib/connectx/cqe_runs.hpp"
#include "lib/connectx/doorbell_pool.hpp"
#include "lib/driver/number_map.hpp"
#include "lib/driver/record_pool.hpp"

namespace ibdk::connectx {

/// `Format` reads the chip's entries:
/// - `Cqe` has the fields qpn, wqe_counter and owner, the last in its last byte;
/// - `entry_size(actual)` is a constant if the chip has only one;
/// - `xrc_srqn` is the field that names an XRC SRQ;
/// - `is_ready(last_byte, odd_lap)` and `is_send(cqe)`;
/// - `is_plain_arrival(last_byte)`: a send has been received, with nothing but data in its buffer;
/// - `is_plain_send(last_byte)`: a request has succeeded, and the entry holds no data;
/// - `run_key(cqe)` reads the owner bit first, and joins it to the QPN and to all that those two
///   look at;
/// - `needs_lookup(rings)`: the completions of that QP's receives hold more than their CQEs;
/// - `decode_send()` retires a send, and returns whether the application hears of it;
/// - `decode_receive()` fills in what a receive brought, before its WQE is retired.
template <class Format>
class alignas(RTE_CACHE_LINE_MIN_SIZE) CqCore : public CompletionQueue {
public:
    using Cqe = typename Format::Cqe;
    using Rings = typename Format::Rings;

    driver::Bus& bus() const noexcept { return bus_; }
    std::uint32_t capacity() const noexcept override { return size_ - 1; }
    /// For DoorbellPool::take().
    std::weak_ptr<DoorbellRegister>& shared_doorbell() noexcept { return shared_doorbell_; }

    static void choose_loop_for(Rings& rings) noexcept {
        if (Format::needs_lookup(rings))
            return;
        if (rings.srq != nullptr)
            rings.take_run = choose_arrival_loop<Format, &Arrivals::srq>();
        else if (rings.receive != nullptr)
            rings.take_run = choose_arrival_loop<Format, &Arrivals::receive>();
    }

    void add_qp(std::uint32_t qpn, const Rings& rings) { qps_.insert(qpn, rings); }

    /// Removes the completions of a QP that hardware no longer runs.
    void clean_qp(std::uint32_t qpn) noexcept {
        const Rings* qp = qps_.find(qpn);
        remove_if([&](const Cqe& cqe) {
            if (cqe.get(Cqe::qpn) != qpn)
                return false;
            if (qp != nullptr && qp->srq != nullptr && !Format::is_send(cqe))
                qp->srq->complete(cqe.get(Cqe::wqe_counter));
            return true;
        });
    }

    void remove_qp(std::uint32_t qpn) noexcept {
        clean_qp(qpn);
        qps_.erase(qpn);
    }

    /// XRC receives come through a QP of no CQ, so they are told apart by their SRQ.
    void add_xrc_srq(std::uint32_t srqn, SrqRing& ring) { xrc_srqs_.insert(srqn, ring); }

    void remove_xrc_srq(std::uint32_t srqn) noexcept {
        remove_if([&](const Cqe& cqe) {
            return qps_.find(cqe.get(Cqe::qpn)) == nullptr && cqe.get(Format::xrc_srqn) == srqn;
        });
        xrc_srqs_.erase(srqn);
    }

protected:
    /// The Cqe is the end of each entry. One entry more than asked leaves a driver room for a
    /// completion of its own.
    CqCore(driver::Bus& bus, driver::RecordPool& records, std::uint32_t min_entries,
           std::uint32_t entry_size)
        : size_(std::bit_ceil(min_entries + 1)),
          run_{.entry_size = entry_size},
          record_(records),
          bus_(bus),
          ring_(bus, std::size_t{size_} * entry_size) {
        first_ = ring_.data() + entry_size - sizeof(Cqe);
    }

    std::uint32_t size() const noexcept { return size_; }
    const driver::DmaBuffer& ring() const noexcept { return ring_; }
    Iova record() const noexcept { return record_.iova(); }

    Cqe& entry(std::uint32_t index) const noexcept {
        return Cqe::at(first_ +
                       std::size_t{index & (size_ - 1)} * Format::entry_size(run_.entry_size));
    }

    /// Most polls find more of what the one before ended with, and need to look nothing up.
    std::size_t poll(std::span<WorkCompletion> out) noexcept {
        const Cqe& cqe = entry(consumer_index_);
        const std::size_t most = std::min<std::size_t>(out.size(), run_.end - consumer_index_);
        if (most == 0 || Format::run_key(cqe) != run_.key)
            return poll_rest(out, 0);
        const std::size_t count = run_.take(run_, out.first(most), cqe.bytes().data());
        consume_up_to(consumer_index_ + count);
        return count == out.size() ? count : poll_rest(out, count);
    }

private:
    static std::uint8_t last_byte(const Cqe& cqe) noexcept {
        return driver::read_ownership(&cqe.bytes().back());
    }

    /// `count` completions are in `out` already.
    [[gnu::noinline]] std::size_t poll_rest(std::span<WorkCompletion> out,
                                            std::size_t count) noexcept {
        if (count != out.size() && is_ready(consumer_index_))
            return take_any(out, count);
        if (count == 0 && bus_.stopped()) [[unlikely]]
            return flush(out);
        return count;
    }

    /// The next entry is ready, and there is room for it.
    [[gnu::noinline, gnu::flatten]] std::size_t take_any(std::span<WorkCompletion> out,
                                                         std::size_t count) noexcept {
        std::uint32_t index = consumer_index_;
        const Rings* qp = nullptr;
        CqeRun::Loop loop = nullptr;
        do {
            const Cqe& cqe = entry(index);
            const std::uint8_t last = last_byte(cqe);
            qp = qps_.find(cqe.get(Cqe::qpn));
            std::size_t taken = 1;
            if (qp != nullptr && Format::is_plain_send(last) && qp->send != nullptr &&
                take_send(cqe, *qp, out[count])) {
                loop = take_sends_;
                ++count;
            } else if (qp != nullptr && Format::is_plain_arrival(last) && qp->take_run != nullptr) {
                loop = qp->take_run;
                begin_run(index, qp, loop);
                const std::size_t most =
                    std::min<std::size_t>(out.size() - count, run_.end - index);
                taken = loop(run_, out.subspan(count, most), cqe.bytes().data());
                count += taken;
            } else {
                loop = nullptr;
                count += decode(cqe, out[count]) ? 1 : 0;
            }
            index += taken;
        } while (count != out.size() && is_ready(index));
        begin_run(index - 1, qp, loop);
        consume_up_to(index);
        return count;
    }

    /// Expects more like the entry at `index`, if there is a loop for them.
    void begin_run(std::uint32_t index, const Rings* qp, CqeRun::Loop loop) noexcept {
        run_.take = loop;
        run_.qp = qp;
        run_.key = Format::run_key(entry(index));
        run_.end = (loop != nullptr ? index | (size_ - 1) : index) + 1;
    }

    /// Ends the requests that a stopped adapter has left, after those that it did complete.
    [[gnu::cold, gnu::noinline]] std::size_t flush(std::span<WorkCompletion> out) noexcept {
        if (is_ready(consumer_index_))
            return 0;
        std::size_t count = 0;
        qps_.for_each([&](const Rings& qp) {
            const auto take = [&](auto* ring, const CompletionQueue* cq) {
                for (; ring != nullptr && cq == this && count < out.size(); ++count) {
                    out[count] = {.status = IBV_WC_WR_FLUSH_ERR, .qpn = qp.number};
                    if (!ring->flush_oldest(out[count]))
                        break;
                }
            };
            take(qp.send, qp.send_cq);
            take(qp.receive, qp.receive_cq);
        });
        return count;
    }

    /// Hardware flips the owner bit on each lap, so entries need no clearing.
    bool is_ready(std::uint32_t index) const noexcept {
        return Format::is_ready(last_byte(entry(index)), (index & size_) != 0);
    }

    void consume_up_to(std::uint32_t index) noexcept {
        consumer_index_ = index;
        // Our accesses to the entries, before the record that lets hardware overwrite them.
        driver::publish_be32(record_.data(), index & 0xff'ffff);
    }

    /// For any entry. Returns whether it is a completion for the application.
    [[gnu::noinline]] bool decode(const Cqe& cqe, WorkCompletion& completion) noexcept {
        const std::uint32_t qpn = cqe.get(Cqe::qpn);
        const Rings* qp = qps_.find(qpn);
        if (qp == nullptr) [[unlikely]] {
            xrc_.srq = xrc_srqs_.find(cqe.get(Format::xrc_srqn));
            xrc_.number = Qpn{qpn};
            qp = &xrc_;
        }
        completion = {.status = IBV_WC_SUCCESS, .opcode = IBV_WC_RECV, .qpn = qp->number};
        if (Format::is_send(cqe))
            return qp->send != nullptr && Format::decode_send(cqe, *qp->send, completion);
        if (qp->srq == nullptr && qp->receive == nullptr) [[unlikely]]
            return false;
        Format::decode_receive(cqe, *qp, completion);
        completion.wr_id = qp->srq != nullptr ? qp->srq->complete(cqe.get(Cqe::wqe_counter))
                                              : qp->receive->complete();
        return true;
    }

    /// Moves the surviving entries up against the newest, so that the gaps end up at the old end
    /// and can be consumed. Hardware may append meanwhile, but nothing that is doomed.
    template <class Doomed>
    void remove_if(Doomed doomed) noexcept {
        std::uint32_t end = consumer_index_;
        while (end - consumer_index_ < size_ && is_ready(end))
            ++end;
        std::uint32_t removed = 0;
        for (std::uint32_t index = end; index-- != consumer_index_;) {
            if (doomed(entry(index))) {
                ++removed;
            } else if (removed != 0) {
                Cqe& place = entry(index + removed);
                const bool owner = place.get(Cqe::owner);
                (place = entry(index)).set(Cqe::owner, owner);
            }
        }
        consume_up_to(consumer_index_ + removed);
        run_.end = consumer_index_;
    }

    // What every poll reads comes first.
    std::byte* first_ = nullptr;
    std::uint32_t size_;
    std::uint32_t consumer_index_ = 0;
    CqeRun run_;
    driver::RecordPool::Record record_;
    driver::NumberMap<const Rings> qps_;
    CqeRun::Loop take_sends_ = choose_send_loop<Format>();

    driver::Bus& bus_;
    driver::DmaBuffer ring_;
    driver::NumberMap<SrqRing> xrc_srqs_;
    Rings xrc_;  // stands in for the QP of the XRC receive being decoded
    std::weak_ptr<DoorbellRegister> shared_doorbell_;
};

}  // namespace ibdk::connectx
