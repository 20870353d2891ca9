// ibdk-run: runs an unmodified libibumad program against ibdk-serve.
#include <ibdk/error.hpp>

#include "apps/common/command_line.hpp"
#include "apps/serve/opensm.hpp"
#include "lib/base/fail_errno.hpp"
#include "lib/umad/client/connection.hpp"

#include <fcntl.h>

namespace ibdk::serve {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

struct Options {
    std::string topology;
    std::string pcap;
    std::string server;
    std::string node;
    bool opensm = false;
    OpenSmOptions manager;
    std::vector<std::string> command;
};

Options parse_options(int argc, const char* const* argv) {
    Options options;
    app::CommandLine line(
        "ibdk-run",
        "Run a libibumad program on a simulated fabric of its own, or on the ports of a running "
        "ibdk-serve, and return its exit status.",
        "ibdk-run --topology fat-tree:64 --opensm -- iblinkinfo\n"
        "ibdk-run --topology cluster.txt --opensm -- bash\n"
        "ibdk-run --node node07 -- ibstat    (in that shell)");
    line.text("--topology", "FILE", options.topology,
              "Start a private fabric: ibnetdiscover's output, an ibsim netlist, or "
              "fat-tree:HOSTS");
    line.text("--pcap", "FILE", options.pcap, "Record that fabric's packets for Wireshark");
    line.text("--server", "DIR", options.server,
              "Without --topology, the server to use (default: $IBDK_SERVER, else /run/ibdk for "
              "root and $XDG_RUNTIME_DIR/ibdk for others)");
    line.text("--node", "NAME|GUID", options.node,
              "Run on this host (default: the one the file was initiated from, else the first)");
    line.flag("--opensm", options.opensm, "Start OpenSM there, and wait for the subnet");
    line.text("--partitions", "FILE", options.manager.partitions, "OpenSM's partitions.conf");
    line.text("--opensm-dir", "DIR", options.manager.directory,
              "Keep OpenSM's log, cache and dumps here");
    line.texts("--opensm-arg", "WORD", options.manager.arguments,
               "Pass a word to OpenSM, as in --opensm-arg=--lmc=2; may be repeated");
    line.number("--opensm-timeout", "SECONDS", options.manager.timeout_s,
                "How long to wait for the subnet", 1);
    line.command(options.command);
    line.exclude("--topology", "--server");
    line.parse(argc, argv);

    if (options.command.empty())
        app::bad_usage("name a command after \"--\"");
    if (line.given("--pcap") && options.topology.empty())
        app::bad_usage("--pcap needs --topology");
    for (const char* name : {"--partitions", "--opensm-dir", "--opensm-arg", "--opensm-timeout"}) {
        if (line.given(name) && !options.opensm)
            app::bad_usage("{} needs --opensm", name);
    }
    return options;
}

fs::path own_directory() {
    return fs::read_symlink("/proc/self/exe").parent_path();
}

/// Found from where this program is, so that an installed tree can be moved.
fs::path dropin_directory() {
    const fs::path built = IBDK_DROPIN_FROM_BUILD_DIR;
    const fs::path installed = fs::path(IBDK_DROPIN_DIR).lexically_relative(IBDK_BIN_DIR);
    for (const fs::path& relative : {installed, built}) {
        const fs::path directory = (own_directory() / relative).lexically_normal();
        if (fs::exists(directory / "libibumad.so.3"))
            return directory;
    }
    throw Error(std::errc::no_such_file_or_directory,
                fmt::format("the drop-in libibumad.so.3 is missing from {}",
                            (own_directory() / installed).lexically_normal().string()));
}

void add_to_path(const char* variable, const std::string& directory, bool first) {
    const char* value = std::getenv(variable);
    const std::string list = value != nullptr ? value : "";
    const std::size_t place = (':' + list + ':').find(':' + directory + ':');
    if (first ? place == 0 : place != std::string::npos)
        return;
    const std::string joined = first ? directory + ':' + list : list + ':' + directory;
    ::setenv(variable, (list.empty() ? directory : joined).c_str(), 1);
}

void prepare_environment() {
    add_to_path("LD_LIBRARY_PATH", dropin_directory(), true);
    if (std::getenv("PATH") == nullptr)
        ::setenv("PATH", "/usr/local/bin:/usr/bin:/bin", 1);
    // For ibdk-run and ibdk-console inside the command, and for the tools, which Debian keeps off
    // an ordinary user's path.
    add_to_path("PATH", own_directory(), false);
    add_to_path("PATH", "/usr/sbin", false);
}

/// Starts a private server and makes it the one that children use.
pid_t start_server(Supervisor& supervisor, const Options& options) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) < 0)
        fail_errno("cannot make a pipe");
    const FileDescriptor from_server(ends[0]);
    const FileDescriptor to_us(ends[1]);
    std::vector<std::string> command{own_directory() / "ibdk-serve", "--temporary", "--quiet",
                                     "--no-console", "--topology=" + options.topology};
    if (!options.pcap.empty())
        command.push_back("--pcap=" + options.pcap);
    const pid_t server = supervisor.start(
        {.command = command, .background = true, .orphan_signal = SIGTERM, .output = to_us.get()});

    std::string line;
    while (!line.ends_with('\n')) {
        if (supervisor.status(server)) {
            // It has said why, unless it was killed.
            if (*supervisor.status(server) > app::exit_usage)
                app::note("ibdk-serve ended with status {}", *supervisor.status(server));
            throw app::Exit{app::exit_failure};
        }
        supervisor.wait_or_exit(2ms);
        for (char letter = 0; ::read(from_server.get(), &letter, 1) == 1;)
            line += letter;
    }
    line.pop_back();
    const std::string directory = line.substr(line.find('=') + 1);
    ::setenv(umad::server_variable, directory.c_str(), 1);
    // LIDs of a simulated fabric must not get into the machine's own cache.
    redirect_opensm_files(directory);
    return server;
}

/// Fails with the server's own words if it cannot give a client that node.
void check_node() {
    umad::Connection().describe();
}

int run_command(Supervisor& supervisor, const std::vector<std::string>& command) {
    const pid_t child = supervisor.start({.command = command});
    while (!supervisor.status(child)) {
        const std::optional<Supervisor::Signal> signal = supervisor.wait(1h);
        if (signal && !signal->from_terminal && !supervisor.status(child))
            ::kill(child, signal->number);
    }
    return *supervisor.status(child);
}

int supervise(const Options& options) {
    Supervisor supervisor;
    std::optional<OpenSm> opensm;
    if (options.opensm)
        opensm.emplace(options.manager);
    const pid_t server = options.topology.empty() ? 0 : start_server(supervisor, options);
    check_node();
    if (opensm) {
        opensm->start(supervisor, umad::Location::from_environment().directory, server != 0);
        ::setenv("IBDK_OPENSM_PID", std::to_string(opensm->pid()).c_str(), 1);
        ::setenv("IBDK_OPENSM_LOG", opensm->log().c_str(), 1);
    }

    const int status = run_command(supervisor, options.command);

    // Clients go before the fabric, or they would complain of losing it.
    supervisor.stop_all_but(std::array{server, opensm ? opensm->pid() : 0});
    opensm.reset();
    const int server_status = server != 0 ? supervisor.stop(server, 60s) : 0;
    if (server_status > app::exit_usage)
        app::note("ibdk-serve ended with status {}", server_status);
    return status == 0 && server_status != 0 ? app::exit_failure : status;
}

int run(int argc, const char* const* argv) {
    const Options options = parse_options(argc, argv);
    prepare_environment();
    if (!options.server.empty())
        ::setenv(umad::server_variable, fs::absolute(options.server).c_str(), 1);
    if (!options.node.empty())
        ::setenv(umad::node_variable, options.node.c_str(), 1);
    else if (!options.topology.empty() || !options.server.empty())
        ::unsetenv(umad::node_variable);  // it named a host of another fabric

    if (!options.topology.empty() || options.opensm)
        return supervise(options);
    check_node();
    return execute(options.command);
}

}  // namespace
}  // namespace ibdk::serve

int main(int argc, char** argv) {
    return ibdk::app::run_program("ibdk-run", [&] { return ibdk::serve::run(argc, argv); });
}
