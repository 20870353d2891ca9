// ibstat goes past libibumad for one thing: it reads a port's "rate" file in sysfs to tell FDR10
// from QDR. So the drop-in also defines open(), and answers for that file alone.

#include "lib/umad/dropin/entry.hpp"
#include "lib/umad/dropin/inventory.hpp"

#include <infiniband/umad.h>

#include <fcntl.h>

#include <cstdarg>
#include <cstdio>

using namespace ibdk::umad;

namespace {

/// Returns a negative number if `path` is not the rate file of a served port.
int open_rate_file(const char* path) noexcept {
    std::array<char, UMAD_CA_NAME_LEN> name{};
    std::array<char, 4> port{};
    int end = 0;
    if (!std::string_view(path).starts_with(SYS_INFINIBAND) ||
        std::sscanf(path, SYS_INFINIBAND "/%19[^/]/ports/%3[0-9]/rate%n", name.data(), port.data(),
                    &end) != 2 ||
        end == 0 || path[end] != '\0')
        return -1;
    return guarded([&] {
        const Inventory inventory = Inventory::fetch();
        const PortAddress address = inventory.choose(name.data(), std::stoi(port.data()));
        return make_attachment(describe_rate(inventory.port(address))).release();
    });
}

}  // namespace

// Under its own name, the C library's headers would define it inline or rename it open64().
int interposed_open(const char* path, int flags, ...) __asm__("open");

int interposed_open(const char* path, int flags, ...) {
    mode_t mode = 0;
    if ((flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    if (const int file = open_rate_file(path); file >= 0)
        return file;
    return ::openat(AT_FDCWD, path, flags, mode);
}
