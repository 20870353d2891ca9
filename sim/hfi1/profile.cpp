#include "sim/hfi1/profile.hpp"

#include <algorithm>

namespace ibdk::sim::hfi1 {
namespace {

constexpr hw::Implementation silicon = hw::Implementation::silicon;

constexpr std::array all_profiles{
    Profile{"simulator"},
    Profile{.name = "silicon",
            .implementation = silicon,
            .platform = Platform::eprom_partition,
            .cable = Cable::copper,
            .rcv_array_entries = 65536},
    Profile{"optical", silicon, Platform::eprom_directory, Cable::optical},
    Profile{"integrated", silicon},
    Profile{
        .name = "moderated", .implementation = silicon, .interrupt_delay = std::chrono::seconds(1)},
    Profile{.name = "minimal",
            .send_contexts = 8,
            .receive_contexts = 4,
            .sdma_engines = 1,
            .pio_memory_size = 16 << 10,
            .sdma_memory_size = 16 << 10,
            .rcv_array_entries = 64,
            .packet_interval = std::chrono::microseconds(2)},
};

}  // namespace

std::span<const Profile> profiles() noexcept {
    return all_profiles;
}

const Profile& find_profile(std::string_view name) noexcept {
    const auto* found = std::ranges::find(all_profiles, name, &Profile::name);
    return found != all_profiles.end() ? *found : all_profiles.front();
}

}  // namespace ibdk::sim::hfi1
