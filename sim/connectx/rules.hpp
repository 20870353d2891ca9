// The names of the rules that mean the same on both ConnectX models.
#pragma once

#include <string_view>

namespace ibdk::sim::mellanox::rule {

inline constexpr std::string_view bad_register = "bad-register";
inline constexpr std::string_view command_slot_busy = "command-slot-busy";
inline constexpr std::string_view command_malformed = "command-malformed";
inline constexpr std::string_view command_out_of_order = "command-out-of-order";
inline constexpr std::string_view firmware_pages_withheld = "firmware-pages-withheld";
inline constexpr std::string_view object_in_use = "object-in-use";
inline constexpr std::string_view teardown_with_live_queues = "teardown-with-live-queues";
inline constexpr std::string_view ring_not_initialized = "ring-not-initialized";
inline constexpr std::string_view eq_overrun = "eq-overrun";
inline constexpr std::string_view consumer_index_ahead = "consumer-index-ahead";
inline constexpr std::string_view doorbell_unknown_queue = "doorbell-unknown-queue";
inline constexpr std::string_view blueflame_malformed = "blueflame-malformed";
inline constexpr std::string_view blueflame_mismatch = "blueflame-mismatch";
inline constexpr std::string_view receive_queue_overrun = "receive-queue-overrun";
inline constexpr std::string_view srq_bad_link = "srq-bad-link";
inline constexpr std::string_view wqe_malformed = "wqe-malformed";

}  // namespace ibdk::sim::mellanox::rule
