// A look inside the queue pairs of an adapter whose driver runs them itself.
#pragma once

#include <string>
#include <vector>

namespace ibdk {

/// Reached from a Device by dynamic_cast, which gives null where the QPs are in hardware.
class QpDump {
public:
    virtual ~QpDump() = default;

    /// One line for each QP, for people. Any thread may call it.
    virtual std::vector<std::string> describe_qps() = 0;
};

}  // namespace ibdk
