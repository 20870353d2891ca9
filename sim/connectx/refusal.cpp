#include "sim/connectx/refusal.hpp"

namespace ibdk::sim::mellanox {

void throw_refusal(Status status, std::string_view rule, fmt::string_view format,
                   fmt::format_args arguments) {
    throw CommandRefused(status, rule, fmt::vformat(format, arguments));
}

void require(bool condition, std::string_view otherwise) {
    if (!condition)
        refuse(Status::bad_parameter, "{}", otherwise);
}

Iova checked_record_address(Iova address) {
    require(raw(address) % sizeof(std::uint32_t) == 0, "the doorbell record is misaligned");
    return address;
}

}  // namespace ibdk::sim::mellanox
