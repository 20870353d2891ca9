#include "tests/conformance/conformance.hpp"

namespace ibdk::test {

bool Conformance::has(bool capability, const std::function<void()>& use) {
    if (!capability) {
        EXPECT_THAT(
            use, testing::Throws<Error>(testing::Property(&Error::code, std::errc::not_supported)));
    }
    return capability;
}

std::uint64_t Conformance::atomic_result(std::size_t offset) {
    std::uint64_t value = 0;
    std::memcpy(&value, a().at(offset, sizeof value).data(), sizeof value);
    return a().can().atomics_in_host_order ? value : be64toh(value);
}

INSTANTIATE_TEST_SUITE_P(Chips, Conformance, testing::ValuesIn(verbs_chips()), chip_test_name);

}  // namespace ibdk::test
