// What the guest has printed on its console.
#pragma once

#include <deque>
#include <fstream>
#include <string>
#include <string_view>

namespace ibdk::guest {

class KernelLog {
public:
    /// Unless `path` is empty, every line is also written to that file. Throws Error.
    explicit KernelLog(const std::string& path);

    /// Throws Error if the file cannot take it.
    void add(std::string_view line);

    /// The latest lines, and the latest of those that the kernel marked as warnings or worse.
    const std::deque<std::string>& tail() const noexcept { return tail_; }
    const std::deque<std::string>& warnings() const noexcept { return warnings_; }

private:
    std::string path_;
    std::ofstream file_;
    std::deque<std::string> tail_;
    std::deque<std::string> warnings_;
};

}  // namespace ibdk::guest
