#include "apps/common/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace ibdk::app {
namespace {

constexpr const char* clear_line = "\r\x1b[K";

std::atomic<bool> line_is_shown{false};

bool can_redraw() noexcept {
    const char* const terminal = std::getenv("TERM");
    return isatty(STDERR_FILENO) != 0 && terminal != nullptr &&
           std::string_view(terminal) != "dumb";
}

std::size_t terminal_columns() noexcept {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::function<std::string()> describe)
    : describe_(std::move(describe)), on_terminal_(can_redraw()) {}

void Progress::erase() noexcept {
    if (line_is_shown.exchange(false))
        std::fputs(clear_line, stderr);
}

void Progress::draw() {
    using namespace std::chrono_literals;
    const Clock::time_point now = Clock::now();
    due_ = now + 250ms;
    if (tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    const std::string line = fmt::format("[{} s] {}", (now - start_) / 1s, describe_());
    // A line that wrapped could not be erased.
    std::fprintf(stderr, "%s%.*s", clear_line, static_cast<int>(terminal_columns() - 1),
                 line.c_str());
    line_is_shown = true;
}

}  // namespace ibdk::app
