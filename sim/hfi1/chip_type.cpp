#include "sim/hfi1/chip_type.hpp"

#include "sim/hfi1/adapter.hpp"

namespace ibdk::sim::hfi1 {
namespace {

std::vector<std::string> list_profiles() {
    return names_of(profiles());
}

AdapterTraits traits_of(std::string_view name) {
    constexpr std::uint32_t intel = 0x001175;
    return {.vendor_id = intel, .device_id = find_profile(name).device_id(), .omni_path = true};
}

std::unique_ptr<Chip> make_adapter(std::string_view name, const ChipContext& context) {
    return std::make_unique<Adapter>(find_profile(name), context);
}

}  // namespace

const ChipType chip_type{"hfi1", list_profiles, traits_of, make_adapter};

}  // namespace ibdk::sim::hfi1
