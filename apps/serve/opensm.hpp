// An OpenSM that runs for as long as ibdk-run's command does.
#pragma once

#include "apps/serve/supervisor.hpp"

#include <filesystem>

namespace ibdk::serve {

struct OpenSmOptions {
    std::string partitions;
    /// Where to keep its log, cache and dumps. If empty they are removed at the end.
    std::string directory;
    std::vector<std::string> arguments;
    unsigned timeout_s = 600;
};

/// Has any OpenSM that starts from now on keep its cache and dumps in `directory`.
void redirect_opensm_files(const std::string& directory);

/// Calls throw Error.
class OpenSm {
public:
    /// Finds the program and checks `options`, before a fabric is started for nothing.
    explicit OpenSm(OpenSmOptions options);
    ~OpenSm() { stop(); }
    OpenSm(const OpenSm&) = delete;
    OpenSm& operator=(const OpenSm&) = delete;

    /// Returns once the subnet is up, or another manager is found to have it. `supervisor` must
    /// outlive this object. On a private fabric, the machine's /etc/opensm does not apply.
    void start(Supervisor& supervisor, const std::string& server_directory, bool private_fabric);
    void stop() noexcept;

    pid_t pid() const noexcept { return pid_; }
    std::string log() const { return directory_ / "opensm.log"; }

private:
    void make_directory(const std::string& server_directory);
    void wait_for_subnet(std::uintmax_t log_offset);
    [[noreturn]] void give_up(const std::string& reason) const;

    OpenSmOptions options_;
    std::string program_;
    std::filesystem::path directory_;
    bool temporary_ = false;
    Supervisor* supervisor_ = nullptr;
    pid_t pid_ = 0;
};

}  // namespace ibdk::serve
