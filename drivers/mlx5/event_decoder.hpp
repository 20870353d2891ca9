// From event queue entries to the API's events.
#pragma once

#include <ibdk/event.hpp>

#include "drivers/mlx5/hw/eqe.hpp"

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace ibdk::mlx5 {

/// Any thread may use it.
class EventDecoder {
public:
    std::optional<Event> decode(const hw::Eqe& eqe);

    /// Firmware numbers QPs 0 and 1 like any other, and its events use those numbers.
    void add_special_qp(std::uint32_t qpn, Qpn number, std::uint8_t port);
    void remove_special_qp(std::uint32_t qpn) noexcept;

    /// An event of the driver's own, for once the data path has set `condition`. It lapses if
    /// everyone else drops `condition` first.
    void raise_when(std::shared_ptr<const std::atomic<bool>> condition, const Event& event);
    void take_raised(std::vector<Event>& events);

private:
    struct Pending {
        std::shared_ptr<const std::atomic<bool>> condition;
        Event event;
    };

    Event qp_event(ibv_event_type type, const hw::Eqe& eqe);

    std::mutex mutex_;
    std::unordered_map<std::uint32_t, std::pair<Qpn, std::uint8_t>> special_qps_;
    std::vector<Pending> pending_;
};

}  // namespace ibdk::mlx5
