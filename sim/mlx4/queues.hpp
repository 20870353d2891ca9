// Event queues, completion queues and shared receive queues.
#pragma once

#include "drivers/mlx4/hw/entries.hpp"
#include "sim/connectx/receive_counter.hpp"
#include "sim/mlx4/memory_keys.hpp"

#include <map>
#include <memory>
#include <utility>

namespace ibdk::sim::mlx4 {

using connectx::EventType;
using mellanox::ReceiveCounter;

/// The parts of an EQE that ibdk's driver has no use for. Source: Linux's struct mlx4_eqe.
struct EqeDetails : wire::BigEndianLayout<EqeDetails, hw::Eqe::size> {
    // Bits of changed_attr.
    static constexpr std::uint32_t sm_lid_changed = 1, lid_changed = 4, reregister = 8,
                                   sm_sl_changed = 16;

    static constexpr Field<0x04, 15, 0, std::uint16_t> token{};
    static constexpr Field<0x0c, 7, 0, Status> status{};
    static constexpr Field64<0x10> out_param{};

    static constexpr Field<0x08, 31, 16, Lid> sm_lid{};
    static constexpr Field<0x08, 15, 0, Lid> port_lid{};
    static constexpr Field<0x0c, 31, 0> changed_attr{};
    static constexpr Field<0x10, 3, 0, std::uint8_t> sm_sl{};
    static constexpr Field64<0x08> sl_to_vl{};

    static EqeDetails& of(hw::Eqe& eqe) noexcept { return at(eqe.bytes().data()); }
};

class EventQueues {
public:
    EventQueues(Chip& chip, Icm& icm) noexcept : chip_(chip), icm_(icm) {}

    // SW2HW_EQ, HW2SW_EQ and MAP_EQ.
    void create(std::uint32_t number, const hw::EqContext& context);
    void destroy(std::uint32_t number);
    void map(std::uint32_t number, std::uint64_t types, bool mapped);
    std::size_t count() const noexcept { return queues_.size(); }

    void ring(std::uint32_t number, hw::EqDoorbell doorbell) noexcept;
    void post(std::uint32_t number, hw::Eqe eqe) noexcept;
    /// To the EQ that its type is mapped to, if any.
    void raise(const hw::Eqe& eqe) noexcept;
    void raise(EventType type, std::uint32_t object) noexcept {
        raise(hw::Eqe().set(hw::Eqe::type, type).set(hw::Eqe::number, object));
    }

private:
    struct Eq {
        EntryRing ring;
        unsigned vector = 0;
        bool armed = false;
        std::uint64_t types = 0;
        std::uint32_t producer = 0;
        std::uint32_t consumer = 0;
    };

    Eq& get(std::uint32_t number);
    void signal(Eq& eq) noexcept;

    Chip& chip_;
    Icm& icm_;
    std::map<std::uint32_t, Eq> queues_;
};

class Cq {
public:
    Cq(Chip& chip, Icm& icm, EventQueues& events, std::uint32_t number,
       const hw::CqContext& context);

    std::uint32_t uar() const noexcept { return context_.get(hw::CqContext::usr_page); }
    /// Returns false if the CQ has failed.
    bool push(hw::Cqe cqe, bool solicited) noexcept;
    /// The eight bytes of the doorbell.
    void arm(std::uint32_t command, std::uint32_t consumer_index) noexcept;
    void resize(const hw::CqContext& context);

private:
    std::uint32_t unconsumed() const noexcept;
    void read_consumer_index() noexcept;
    void notify() noexcept;

    Chip& chip_;
    Icm& icm_;
    EventQueues& events_;
    std::uint32_t number_;
    hw::CqContext context_;
    EntryRing ring_;
    bool failed_ = false;
    std::uint32_t producer_ = 0;
    std::uint32_t consumer_ = 0;
    std::uint32_t solicited_end_ = 0;
    std::uint32_t request_ = 0;  // as the doorbell has it; 0 while not armed
    std::uint32_t armed_index_ = 0;
    std::uint32_t armed_sequence_ = 0;
    std::optional<std::uint32_t> fired_sequence_;
};

class Srq {
public:
    /// `cq` is null unless it is an XRC SRQ.
    Srq(Chip& chip, Icm& icm, EventQueues& events, std::uint32_t number,
        const hw::SrqContext& context, std::shared_ptr<Cq> cq);

    const hw::SrqContext& context() const noexcept { return context_; }
    Cq* cq() const noexcept { return cq_.get(); }
    void arm(std::uint64_t limit);
    std::optional<std::uint16_t> take() noexcept;
    /// Its bytes are null if they cannot be read.
    Wqe wqe(std::uint16_t index) const noexcept;

private:
    Chip& chip_;
    EventQueues& events_;
    std::uint32_t number_;
    hw::SrqContext context_;
    std::shared_ptr<Cq> cq_;
    std::uint32_t size_;
    std::uint32_t stride_;
    Ring ring_;
    ReceiveCounter counter_;
    std::uint16_t head_ = 0;
    bool failed_ = false;
};

}  // namespace ibdk::sim::mlx4
