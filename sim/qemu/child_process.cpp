#include "sim/qemu/child_process.hpp"

#include "lib/base/fail.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <vector>

namespace ibdk::sim::qemu {
namespace {

/// Runs in the child. Returns only if it fails.
void execute(pid_t parent, char* const* argv, int output,
             std::span<const FileDescriptor> inherited) noexcept {
    // The parent may have died before the request took effect.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent || setsid() < 0)
        return;
    if (dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0 ||
        dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0)
        return;
    for (const FileDescriptor& descriptor : inherited)
        fcntl(descriptor.get(), F_SETFD, 0);
    execvp(argv[0], argv);
}

}  // namespace

ChildProcess::ChildProcess(std::span<const std::string> arguments, int output,
                           std::span<const FileDescriptor> inherited) {
    std::vector<char*> argv;
    for (const std::string& argument : arguments)
        argv.push_back(const_cast<char*>(argument.c_str()));
    argv.push_back(nullptr);

    // The child sends errno through this pipe, which a successful exec closes.
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
        fail_errno("cannot create a pipe");
    const FileDescriptor from_child(ends[0]);
    FileDescriptor to_parent(ends[1]);

    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ < 0)
        fail_errno("cannot start " + arguments[0]);
    if (pid_ == 0) {
        execute(parent, argv.data(), output, inherited);
        const int error = errno;
        _exit(write(to_parent.get(), &error, sizeof error) < 0 ? 2 : 1);
    }
    to_parent = {};
    if (int error = 0; TEMP_FAILURE_RETRY(read(from_child.get(), &error, sizeof error)) > 0) {
        TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
        fail(static_cast<std::errc>(error), "cannot start {}: {}", arguments[0],
             std::strerror(error));
    }
}

std::string ChildProcess::wait() {
    // The child stays a zombie, so that its id is still ours when the destructor uses it.
    siginfo_t end{};
    if (TEMP_FAILURE_RETRY(waitid(P_PID, pid_, &end, WEXITED | WNOWAIT)) != 0)
        fail_errno("cannot wait for a child process");
    return end.si_code == CLD_EXITED ? fmt::format("exited with {}", end.si_status)
                                     : fmt::format("died: {}", strsignal(end.si_status));
}

ChildProcess::~ChildProcess() {
    kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

}  // namespace ibdk::sim::qemu
