// Turning a run of like CQEs into completions.
#pragma once

#include "lib/connectx/instruction_set.hpp"

namespace ibdk::connectx {

/// Takes sends that went well and brought nothing back, which may be none.
template <class Format>
std::size_t take_sends(const CqeRun& run, const std::byte* first,
                       std::span<WorkCompletion> out) noexcept {
    using Cqe = typename Format::Cqe;
    const auto& qp = static_cast<const typename Format::Rings&>(*run.qp);
    const std::byte* entry = first;
    std::size_t count = 0;
    do {
        const std::uint16_t counter = Cqe::at(entry).get(Cqe::wqe_counter);
        if (qp.send->slot(counter).opcode > IBV_WC_RDMA_WRITE) [[unlikely]]
            break;
        const auto& slot = qp.send->complete(counter);
        out[count] = {.wr_id = slot.wr_id, .opcode = slot.opcode, .qpn = qp.number};
        entry += Format::entry_size(run.entry_size);
    } while (++count != out.size() && Format::run_key(Cqe::at(entry)) == run.key);
    return count;
}

/// Takes plain sends that have been received.
template <class Format, class Isa, class Ring>
std::size_t take_arrivals(Ring& ring, const CqeRun& run, const std::byte* first,
                          std::span<WorkCompletion> out) noexcept {
    using Cqe = typename Format::Cqe;
    // Not const, or GCC keeps its vectors on the stack.
    typename Isa::template ArrivalDecoder<Cqe> decoder(run.qp->kind, run.qp->number);
    typename Ring::Retirer retirer(ring);
    const std::uint64_t key = run.key;
    const std::size_t entry_size = Format::entry_size(run.entry_size);
    const std::byte* entry = first;
    std::size_t count = 0;
    do {
        decoder.decode(Cqe::at(entry), out[count]);
        out[count].wr_id = retirer.retire(Cqe::at(entry).get(Cqe::wqe_counter));
        entry += entry_size;
    } while (++count != out.size() && Format::run_key(Cqe::at(entry)) == key);
    return count;
}

template <class Format, auto Ring>
void choose_arrival_loop(CqeRun::Loop& loop) noexcept {
    choose_loop(loop,
                []<class Isa>(Isa /*isa*/, const CqeRun& run, const std::byte* first, auto out) {
                    return for_one_or_many(out, [&](auto all) {
                        return take_arrivals<Format, Isa>(*(run.qp->*Ring), run, first, all);
                    });
                });
}

}  // namespace ibdk::connectx
