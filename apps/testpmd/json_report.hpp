// What --json prints.
#pragma once

#include "apps/testpmd/forwarding.hpp"
#include "apps/testpmd/self_test.hpp"

namespace ibdk::testpmd {

std::string to_json(const Result& result, const Settings& settings, const Testbed& testbed);
std::string to_json(const SelfTestReport& report);

}  // namespace ibdk::testpmd
