#include <ibdk/buffer.hpp>

#include "tests/support/throws.hpp"

#include <algorithm>

namespace ibdk {
namespace {

TEST(Buffer, IsZeroedAndPageAlignedEvenWhenReused) {
    for (int round = 0; round < 2; ++round) {
        const Buffer buffer(5000);
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 4096, 0U);
        EXPECT_EQ(std::ranges::count(buffer.bytes(), std::byte{0}), 5000);
        std::ranges::fill(buffer.bytes(), std::byte{0xff});
    }
}

TEST(Buffer, FallsBackFromANumaNodeWithoutMemory) {
    EXPECT_EQ(Buffer(64, 7).size(), 64U);
}

TEST(Buffer, AFullHeapNamesTheRemedy) {
    EXPECT_THAT([] { Buffer(std::size_t{1} << 40); }, test::throws_error("dpdk-hugepages.py"));
}

}  // namespace
}  // namespace ibdk
