// The guest's process 1, once it is set up: runs COMMAND and carries its streams and its status
// over the serial port. Usage: ibdk-guest-agent PORT COMMAND...
#include "apps/guest/frame.hpp"
#include "lib/base/file_descriptor.hpp"
#include "lib/base/spawn.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <deque>

namespace ibdk::guest {
namespace {

/// The message goes to the console, and the kernel ends the guest when process 1 exits.
template <class Result>
Result must(Result result, const char* what) {
    if (result < 0) {
        std::fprintf(stderr, "ibdk-guest-agent: %s: %s\n", what, std::strerror(errno));
        _exit(1);
    }
    return result;
}

struct Pipe {
    Pipe() {
        std::array<int, 2> ends{};
        must(pipe2(ends.data(), O_CLOEXEC), "pipe");
        reader = FileDescriptor(ends[0]);
        writer = FileDescriptor(ends[1]);
    }

    FileDescriptor reader;
    FileDescriptor writer;
};

class Agent {
public:
    Agent(const char* port, char* const* command)
        : port_(must(open(port, O_RDWR | O_CLOEXEC), port)) {
        sigset_t blocked;
        sigemptyset(&blocked);
        sigaddset(&blocked, SIGCHLD);
        children_ = FileDescriptor(must(signalfd(-1, &blocked, SFD_CLOEXEC), "signalfd"));
        sigaddset(&blocked, SIGPIPE);
        sigprocmask(SIG_BLOCK, &blocked, nullptr);

        // This write also waits until the port is connected.
        send({Frame::Kind::started});
        command_ = must(fork(), "fork");
        if (command_ == 0)
            execute(command);
        input_.reader = {};
        output_.writer = {};
        errors_.writer = {};
    }

    [[noreturn]] void run() {
        for (;;) {
            std::array<pollfd, 5> watched{{
                {output_.reader.get(), POLLIN},
                {errors_.reader.get(), POLLIN},
                {children_.get(), POLLIN},
                {port_.get(), POLLIN},
                {inputs_.empty() ? -1 : input_.writer.get(), POLLOUT},
            }};
            must(TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)), "poll");
            if (watched[0].revents != 0)
                forward(output_.reader, Frame::Kind::output);
            if (watched[1].revents != 0)
                forward(errors_.reader, Frame::Kind::error_output);
            if (watched[2].revents != 0)
                reap();
            if (watched[3].revents != 0)
                receive();
            for (; !inputs_.empty() && give_input(inputs_.front()); inputs_.pop_front())
                send({Frame::Kind::input_taken});
        }
    }

private:
    [[noreturn]] void execute(char* const* command) const {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, nullptr);
        setsid();
        dup2(input_.reader.get(), STDIN_FILENO);
        dup2(output_.writer.get(), STDOUT_FILENO);
        dup2(errors_.writer.get(), STDERR_FILENO);
        execvp(command[0], command);
        const int error = errno;
        std::fprintf(stderr, "ibdk-guest: cannot run %s: %s\n", command[0], std::strerror(error));
        _exit(exec_failure_status(error));
    }

    void send(const Frame& frame) const {
        const std::string bytes = frame.encode();
        for (std::size_t done = 0; done < bytes.size();)
            done += must(write(port_.get(), bytes.data() + done, bytes.size() - done), "port");
    }

    std::size_t forward(FileDescriptor& stream, Frame::Kind kind) const {
        std::array<char, Frame::max_payload> buffer;
        const std::size_t length = must(read(stream.get(), buffer.data(), buffer.size()), "read");
        if (length == 0)
            stream = {};
        else
            send({kind, {buffer.data(), length}});
        return length;
    }

    /// Forwards what is there now. A daemon may hold the pipe open, or go on writing, for ever.
    void drain(FileDescriptor& stream, Frame::Kind kind) const {
        int left = 0;
        if (stream)
            must(ioctl(stream.get(), FIONREAD, &left), "FIONREAD");
        while (left > 0)
            left -= static_cast<int>(forward(stream, kind));
    }

    /// Orphans are ours too.
    void reap() {
        signalfd_siginfo signal{};
        must(read(children_.get(), &signal, sizeof signal), "signalfd");
        int status = 0;
        for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (child != command_)
                continue;
            drain(output_.reader, Frame::Kind::output);
            drain(errors_.reader, Frame::Kind::error_output);
            const auto code = static_cast<char>(WIFSIGNALED(status) ? 128 + WTERMSIG(status)
                                                                    : WEXITSTATUS(status));
            send({Frame::Kind::exited, {&code, 1}});
        }
    }

    void receive() {
        std::array<char, 2 * Frame::max_payload> buffer;
        received_.append(buffer.data(),
                         must(read(port_.get(), buffer.data(), buffer.size()), "port"));
        while (const auto frame = Frame::decode(received_)) {
            if (frame->kind == Frame::Kind::interrupt)
                kill(-command_, SIGINT);
            else
                inputs_.emplace_back(frame->payload);
            received_.erase(0, frame->size());
        }
    }

    /// Returns false if the pipe is full. Input that nobody can read any more is dropped.
    bool give_input(std::string_view bytes) {
        pollfd room{input_.writer.get(), POLLOUT};
        if (input_.writer && !bytes.empty() && poll(&room, 1, 0) == 0)
            return false;
        if (bytes.empty() || write(input_.writer.get(), bytes.data(), bytes.size()) < 0)
            input_.writer = {};
        return true;
    }

    FileDescriptor port_;
    FileDescriptor children_;
    Pipe input_;
    Pipe output_;
    Pipe errors_;
    pid_t command_ = -1;
    std::string received_;
    std::deque<std::string> inputs_;  // that the command has no room for yet
};

}  // namespace
}  // namespace ibdk::guest

int main(int argc, char** argv) {
    if (argc < 3) {
        std::fputs("ibdk-guest-agent: only ibdk-guest runs this, inside a guest\n", stderr);
        return 2;
    }
    ibdk::guest::Agent(argv[1], argv + 2).run();
}
