#include "sim/mlx5/chip_type.hpp"

#include "sim/mlx5/adapter.hpp"

namespace ibdk::sim::mlx5 {
namespace {

std::vector<std::string> list_profiles() {
    return names_of(profiles());
}

AdapterTraits traits_of(std::string_view name) {
    const Profile& profile = find_profile(name);
    return {.device_id = profile.device_id,
            .port_count = profile.ports,
            .rate = {.speed = profile.speed},
            .cabled = !profile.ethernet};
}

std::unique_ptr<Chip> make_adapter(std::string_view name, const ChipContext& context) {
    return std::make_unique<Adapter>(find_profile(name), context);
}

}  // namespace

const ChipType chip_type{"mlx5", list_profiles, traits_of, make_adapter};

}  // namespace ibdk::sim::mlx5
