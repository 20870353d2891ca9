#include "apps/serve/opensm.hpp"

#include <ibdk/error.hpp>

#include "apps/common/program.hpp"
#include "apps/common/progress.hpp"
#include "lib/base/fail_errno.hpp"
#include "lib/umad/socket.hpp"

#include <fcntl.h>

#include <fstream>
#include <sstream>

namespace ibdk::serve {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

std::string find_opensm() {
    const char* path = std::getenv("PATH");
    std::istringstream folders(path != nullptr ? path : "");
    for (std::string folder; std::getline(folders, folder, ':');) {
        if (::access((folder + "/opensm").c_str(), X_OK) == 0)
            return folder + "/opensm";
    }
    throw Error(std::errc::no_such_file_or_directory,
                "opensm is not installed; on Debian, `apt install opensm`");
}

bool contains(std::string_view line, std::string_view text) noexcept {
    return line.find(text) != std::string_view::npos;
}

/// A line of the log is "TIME [THREAD] LEVEL -> text".
std::string without_stamp(const std::string& line) {
    const std::size_t arrow = line.find("-> ");
    return arrow == std::string::npos ? line : line.substr(arrow + 3);
}

}  // namespace

void redirect_opensm_files(const std::string& directory) {
    ::setenv("OSM_CACHE_DIR", directory.c_str(), 1);
    ::setenv("OSM_TMP_DIR", directory.c_str(), 1);
}

OpenSm::OpenSm(OpenSmOptions options) : options_(std::move(options)), program_(find_opensm()) {
    if (options_.partitions.empty())
        return;
    // OpenSM would carry on with the default partition.
    if (::access(options_.partitions.c_str(), R_OK) < 0)
        fail_errno("cannot read " + options_.partitions);
    if (fs::is_directory(options_.partitions))
        throw Error(std::errc::is_a_directory, options_.partitions + " is a directory");
}

void OpenSm::make_directory(const std::string& server_directory) {
    if (!options_.directory.empty()) {
        directory_ = fs::absolute(options_.directory);
        std::error_code error;
        if (fs::create_directories(directory_, error); error)
            throw Error(static_cast<std::errc>(error.value()),
                        "cannot make " + options_.directory + ": " + error.message());
        return;
    }
    // A private server removes its directory even when this process is killed.
    const bool ours = ::access(server_directory.c_str(), W_OK) == 0;
    std::string name =
        (ours ? fs::path(server_directory) : fs::temp_directory_path()) / "opensm-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr)
        fail_errno("cannot make a directory for OpenSM");
    directory_ = name;
    temporary_ = true;
}

void OpenSm::start(Supervisor& supervisor, const std::string& server_directory,
                   bool private_fabric) {
    supervisor_ = &supervisor;
    make_directory(server_directory);

    // "-d2" flushes each line of the log.
    std::vector<std::string> command{"env",
                                     "OSM_CACHE_DIR=" + directory_.string(),
                                     "OSM_TMP_DIR=" + directory_.string(),
                                     program_,
                                     "-d2",
                                     "--log_file",
                                     log()};
    if (private_fabric)
        command.insert(command.end(), {"--config", directory_ / "opensm.conf"});
    if (!options_.partitions.empty())
        command.insert(command.end(), {"--Pconfig", options_.partitions});
    else if (private_fabric)
        command.insert(command.end(), {"--Pconfig", directory_ / "partitions.conf"});
    command.insert(command.end(), options_.arguments.begin(), options_.arguments.end());

    const FileDescriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    const FileDescriptor output(
        ::open(log().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
    if (!output)
        fail_errno("cannot write " + log());
    const std::uintmax_t earlier_runs = fs::file_size(log());
    pid_ = supervisor.start({.command = command,
                             .background = true,
                             .input = nothing.get(),
                             .output = output.get(),
                             .errors = output.get()});
    wait_for_subnet(earlier_runs);
}

void OpenSm::wait_for_subnet(std::uintmax_t log_offset) {
    constexpr unsigned most_failed_sweeps = 5;
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::seconds(options_.timeout_s);
    std::ifstream file(log());
    file.seekg(static_cast<std::streamoff>(log_offset));
    std::string line;
    std::string first_error;
    unsigned failed_sweeps = 0;
    app::Progress progress([] { return "waiting for OpenSM to bring the subnet up"; });
    for (;; supervisor_->wait_or_exit(5ms)) {
        progress.update();
        const bool ended = supervisor_->status(pid_).has_value();
        file.clear();
        for (std::string part; std::getline(file, part);) {
            line += part;
            if (file.eof())
                break;  // the rest of the line is yet to be written
            if (contains(line, "SUBNET UP") || contains(line, "Entering STANDBY state"))
                return;
            if (contains(line, "PARSE ERROR"))
                give_up("cannot use its partition file: " + line.substr(line.find("PARSE ERROR")));
            if (contains(line, "SM port is down"))
                give_up("finds its port's link down");
            if (contains(line, "another instance of OpenSM"))
                give_up("cannot have the port, where another manager may be running");
            if (first_error.empty() && (contains(line, "ERR ") || line.starts_with("ibdk: ") ||
                                        contains(line, "opensm: ")))
                first_error = ": " + without_stamp(line);
            if (contains(line, "Errors during initialization") &&
                ++failed_sweeps == most_failed_sweeps)
                give_up("cannot bring the subnet up" + first_error);
            line.clear();
        }
        if (ended)
            give_up("ended before the subnet was up" + first_error);
        if (std::chrono::steady_clock::now() > deadline)
            give_up(fmt::format("did not bring the subnet up in {} s{}", options_.timeout_s,
                                first_error));
    }
}

void OpenSm::give_up(const std::string& reason) const {
    throw Error(std::errc::io_error,
                fmt::format("OpenSM {} ({})", reason,
                            temporary_ ? "--opensm-dir keeps its log" : "see " + log()));
}

void OpenSm::stop() noexcept {
    // Its orderly exit takes up to a second, and is worth that only if its cache is kept.
    if (pid_ != 0)
        supervisor_->stop(std::exchange(pid_, 0), temporary_ ? 0s : 10s);
    std::error_code ignored;
    if (std::exchange(temporary_, false))
        fs::remove_all(directory_, ignored);
}

}  // namespace ibdk::serve
