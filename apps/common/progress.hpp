// A line on the terminal that shows how long work is getting on.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace ibdk::app {

/// Shows nothing in its first second, nor unless standard error is a terminal that this process
/// has in the foreground. One thread uses it, and one exists at a time.
class Progress {
public:
    /// `describe` gives the line, and is called a few times a second at most.
    explicit Progress(std::function<std::string()> describe);
    ~Progress() { erase(); }
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;

    /// Redraws the line if that is due. On a terminal it reads the clock; otherwise it is free.
    void update() {
        if (on_terminal_ && Clock::now() >= due_)
            draw();
    }

    /// Makes way for other output, as write_note() does. Any thread may call it.
    static void erase() noexcept;

private:
    using Clock = std::chrono::steady_clock;

    void draw();

    std::function<std::string()> describe_;
    bool on_terminal_;
    Clock::time_point start_ = Clock::now();
    Clock::time_point due_ = start_ + std::chrono::seconds(1);
};

}  // namespace ibdk::app
