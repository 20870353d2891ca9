#include "sim/topology/link_rate.hpp"

#include <ibdk/types.hpp>

#include "sim/text.hpp"

#include <array>

namespace ibdk::sim {
namespace {

constexpr std::array<std::string_view, 8> speed_names{"SDR", "DDR", "QDR", "FDR10",
                                                      "FDR", "EDR", "HDR", "NDR"};

}  // namespace

std::string to_string(LinkRate rate) {
    return std::to_string(rate.lanes) + 'x' + std::string(speed_names[raw(rate.speed)]);
}

std::optional<LinkRate> parse_link_rate(std::string_view text) {
    const std::size_t times = text.find_first_of("xX");
    if (times == std::string_view::npos)
        return std::nullopt;
    const std::uint64_t lanes = parse_unsigned(text.substr(0, times), 10).value_or(0);
    if (lanes != 1 && lanes != 2 && lanes != 4 && lanes != 8 && lanes != 12)
        return std::nullopt;
    for (std::size_t speed = 0; speed < speed_names.size(); ++speed)
        if (equal_ignoring_case(text.substr(times + 1), speed_names[speed]))
            return LinkRate{static_cast<std::uint8_t>(lanes), static_cast<LinkSpeed>(speed)};
    return std::nullopt;
}

}  // namespace ibdk::sim
