// Send contexts, into which the processor writes packets (programmed I/O).
#pragma once

#include "drivers/hfi1/hw/csr.hpp"

namespace ibdk::hfi1::hw {

/// One credit. A packet fills whole blocks, with 64-bit stores, wrapping at the context's depth.
inline constexpr std::uint32_t pio_block_size = 64;
inline constexpr std::uint32_t pio_context_span = 0x1'0000;
inline constexpr unsigned max_pio_blocks = pio_context_span / pio_block_size;
/// The first block of each packet is written this much higher.
inline constexpr std::uint32_t sop_distance = 0x100'0000;

constexpr std::uint32_t pio_address(unsigned context) noexcept {
    return block::pio + context * pio_context_span;
}

/// Empties a disabled context, zeroes its counters and ends its halt.
struct SendPioInitCtxt : Csr<SendPioInitCtxt, block::txe + 0x38> {
    static constexpr Flag<0> all_ctxt_init{};
    static constexpr Flag<1> single_ctxt_init{};
    static constexpr Flag<2> init_in_progress{};
    static constexpr Flag<3> init_err{};
    static constexpr Field<15, 8> ctxt_num{};
};

struct SendEgressCtxtStatus : Csr<SendEgressCtxtStatus, block::txe + 0x800, max_contexts> {
    static constexpr Field<13, 0> packet_occupancy{};
    static constexpr Flag<16> halt_status{};
};

/// The context's share of the PIO memory, in blocks. Linux leaves block 0 unused.
struct SendCtxtCtrl : ContextCsr<SendCtxtCtrl, block::txe + 0x10'0000> {
    static constexpr Flag<0> enable{};
    static constexpr Field<45, 32> base{};
    static constexpr Field<58, 48> depth{};
};

struct SendCtxtStatus : ContextCsr<SendCtxtStatus, block::txe + 0x10'0008> {
    static constexpr Flag<0> halted{};
};

struct SendCtxtCreditCtrl : ContextCsr<SendCtxtCreditCtrl, block::txe + 0x10'0010> {
    static constexpr Field<10, 0> threshold{};  // credits that are free but not yet returned
    static constexpr Flag<16> early_return{};
    static constexpr Flag<17> credit_intr{};
};

struct SendCtxtCreditStatus : ContextCsr<SendCtxtCreditStatus, block::txe + 0x10'0018> {
    static constexpr Field<10, 0> last_returned_counter{};
    static constexpr Field<42, 32> current_free_counter{};
};

/// The address of eight qwords. The context writes a CreditReturn to that of its number modulo 8.
struct SendCtxtCreditReturnAddr : ContextCsr<SendCtxtCreditReturnAddr, block::txe + 0x10'0020> {
    static constexpr std::uint64_t address_mask = 0xffff'ffff'ffc0;
    static constexpr unsigned set_size = 8;
};

struct SendCtxtCreditForce : ContextCsr<SendCtxtCreditForce, block::txe + 0x10'0028> {
    static constexpr Flag<0> force_return{};  // acts when it rises
};

/// Flags of errors::send_ctxt. Each halts the context.
namespace pio_error {
inline constexpr std::uint64_t inconsistent_sop = 0x01;
inline constexpr std::uint64_t disallowed_packet = 0x02;
inline constexpr std::uint64_t write_crosses_boundary = 0x04;
inline constexpr std::uint64_t write_overflow = 0x08;
inline constexpr std::uint64_t write_out_of_bounds = 0x10;
}  // namespace pio_error

struct CreditReturn : wire::Qword<CreditReturn> {
    static constexpr Field<10, 0> counter{};  // of blocks freed, which wraps
    static constexpr Flag<11> status{};       // the context has halted
    static constexpr Flag<12> due_to_pbc{};
    static constexpr Flag<13> due_to_threshold{};
    static constexpr Flag<14> due_to_err{};
    static constexpr Flag<15> due_to_force{};
};

}  // namespace ibdk::hfi1::hw
