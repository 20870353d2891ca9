#include "apps/guest/kernel_log.hpp"

#include "lib/base/fail.hpp"

#include <syslog.h>

#include <charconv>

namespace ibdk::guest {
namespace {

void keep(std::deque<std::string>& lines, std::string_view line) {
    constexpr std::size_t most_lines = 100;
    lines.emplace_back(line);
    if (lines.size() > most_lines)
        lines.pop_front();
}

/// Removes "<PRIORITY>" from a line of the kernel's. Programs write to the console without one.
int take_level(std::string_view& line) {
    const std::size_t end = line.find('>');
    int priority = 0;
    if (!line.starts_with('<') || end == std::string_view::npos ||
        std::from_chars(&line[1], &line[end], priority).ptr != &line[end])
        return LOG_INFO;
    line.remove_prefix(end + 1);
    return LOG_PRI(priority);
}

}  // namespace

KernelLog::KernelLog(const std::string& path) : path_(path) {
    if (path.empty())
        return;
    file_.open(path);
    if (!file_)
        fail_errno("cannot write " + path);
}

void KernelLog::add(std::string_view line) {
    if (take_level(line) <= LOG_WARNING)
        keep(warnings_, line);
    keep(tail_, line);
    if (file_.is_open() && !(file_ << line << '\n').flush())
        fail_errno("cannot write " + path_);
}

}  // namespace ibdk::guest
