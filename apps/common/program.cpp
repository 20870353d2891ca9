#include "apps/common/program.hpp"

#include "apps/common/progress.hpp"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <ctime>

namespace ibdk::app {
namespace {

std::string_view program_name = "ibdk";
std::atomic<std::int64_t> first_signal_ms{0};

void on_stop_signal(int number) {
    // timeout(1) and terminals may deliver one request twice, to the process and to its group.
    constexpr std::int64_t same_request_ms = 1000;
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    const std::int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000 + 1;
    std::int64_t first_ms = 0;
    if (first_signal_ms.compare_exchange_strong(first_ms, now_ms) ||
        now_ms - first_ms < same_request_ms)
        return;
    std::signal(number, SIG_DFL);
    std::raise(number);
}

int flush_output(int status) noexcept {
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0)
        return status;
    write_note("cannot write to standard output");
    return status == exit_success ? exit_failure : status;
}

}  // namespace

int run_program(std::string_view name, const std::function<int()>& body) noexcept {
    program_name = name;
    try {
        return flush_output(body());
    } catch (const Exit& exit) {
        return flush_output(exit.status);
    } catch (const UsageError& error) {
        const int length = static_cast<int>(name.size());
        // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): the length goes with it
        std::fprintf(stderr, "%.*s: %s (see %.*s --help)\n", length, name.data(), error.what(),
                     length, name.data());
        // NOLINTEND(bugprone-suspicious-stringview-data-usage)
        return exit_usage;
    } catch (const std::bad_alloc&) {
        write_note("out of memory");
    } catch (const std::exception& error) {
        write_note(error.what());
    }
    return exit_failure;
}

void write_note(std::string_view text) noexcept {
    Progress::erase();
    // Keeps the two streams in order when they go to one place.
    std::fflush(stdout);
    std::fprintf(stderr, "%.*s: %.*s\n", static_cast<int>(program_name.size()), program_name.data(),
                 static_cast<int>(text.size()), text.data());
}

void catch_stop_signals() {
    struct sigaction action{};
    action.sa_handler = on_stop_signal;
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
        struct sigaction before{};
        sigaction(number, nullptr, &before);
        const bool under_nohup = number == SIGHUP && before.sa_handler == SIG_IGN;
        if (!under_nohup)
            sigaction(number, &action, nullptr);
    }
    std::signal(SIGPIPE, SIG_IGN);
}

bool stop_requested() noexcept {
    return first_signal_ms.load(std::memory_order_relaxed) != 0;
}

}  // namespace ibdk::app
