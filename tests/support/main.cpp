#include <ibdk/eal.hpp>

#include <gmock/gmock.h>

int main(int argc, char** argv) {
    testing::InitGoogleMock(&argc, argv);
    const ibdk::Eal eal({.hugepages = false, .pin_threads = false, .telemetry = false});
    return RUN_ALL_TESTS();
}
