// --self-test: bring-up, loopback and teardown, with a report that can be sent to us.
#pragma once

#include "apps/common/adapters.hpp"

#include <string>
#include <vector>

namespace ibdk::testpmd {

struct SelfTestReport {
    struct Step {
        std::string name;
        bool passed = false;
        std::string detail;
    };

    std::vector<std::string> facts;  ///< of the machine and the adapters, a line each
    std::vector<Step> steps;
    std::vector<std::string> commands;  ///< the driver's trace of firmware commands

    bool passed() const noexcept;
    std::string text() const;
};

/// Only bad usage is thrown; every other failure is in the report.
SelfTestReport self_test(app::AdapterOptions options, double wait_s);

}  // namespace ibdk::testpmd
