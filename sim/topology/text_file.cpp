#include "sim/topology/text_file.hpp"

#include "lib/base/fail.hpp"
#include "lib/base/file_descriptor.hpp"
#include "sim/text.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace ibdk::sim {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

enum class Encoding : std::uint8_t { bytes, utf16_little, utf16_big };

/// Without a byte-order mark, UTF-16 shows in the zero halves of its first ASCII characters.
Encoding detect_encoding(std::string_view start) noexcept {
    if (start.starts_with("\xff\xfe"))
        return Encoding::utf16_little;
    if (start.starts_with("\xfe\xff"))
        return Encoding::utf16_big;
    if (start.size() < 4 || (start[0] == 0) == (start[1] == 0) ||
        (start[0] == 0) != (start[2] == 0) || (start[1] == 0) != (start[3] == 0))
        return Encoding::bytes;
    return start[0] == 0 ? Encoding::utf16_big : Encoding::utf16_little;
}

std::string from_utf16(std::string_view bytes, Encoding encoding) {
    const std::size_t high = encoding == Encoding::utf16_big ? 0 : 1;
    const auto unit = [&](std::size_t at) -> char32_t {
        return static_cast<unsigned char>(bytes[at + high]) << 8 |
               static_cast<unsigned char>(bytes[at + 1 - high]);
    };
    std::string text;
    for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
        char32_t code_point = unit(at);
        if (code_point >> 10 == 0xd800 >> 10 && at + 3 < bytes.size() &&
            unit(at + 2) >> 10 == 0xdc00 >> 10) {
            at += 2;
            code_point = 0x10000 + ((code_point & 0x3ff) << 10 | (unit(at) & 0x3ff));
        }
        append_utf8(text, code_point);
    }
    return text;
}

void refuse_binary(const std::string& path, std::string_view text) {
    constexpr std::array archives{"\x1f\x8b"sv, "PK\x03\x04"sv, "BZh"sv, "\xfd\x37zXZ"sv,
                                  "\x28\xb5\x2f\xfd"sv};
    if (std::ranges::any_of(archives, [&](auto magic) { return text.starts_with(magic); }))
        reject("{}, line 1: the file is compressed: unpack it first", printable(path));
    if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos)
        reject("{}, line {}: the file holds binary data: save the text that ibnetdiscover prints",
               printable(path), 1 + std::ranges::count(text.substr(0, zero), '\n'));
}

[[noreturn]] void refuse_size(const std::string& path) {
    fail(std::errc::file_too_large, "{}: the topology is larger than the limit of {} MiB",
         printable(path), TextFile::size_limit >> 20);
}

void replace_all(std::string& text, std::string_view from, char to) {
    std::size_t kept = 0;
    for (std::size_t at = 0; at < text.size(); ++kept) {
        const bool found = text.compare(at, from.size(), from) == 0;
        text[kept] = found ? to : text[at];
        at += found ? from.size() : 1;
    }
    text.resize(kept);
}

}  // namespace

TextFile::TextFile(const std::string& path, std::size_t already_read) {
    const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status{};
    if (!file || ::fstat(file.get(), &status) != 0)
        fail_errno("cannot open the topology " + printable(path));
    if (already_read + status.st_size > size_limit)
        refuse_size(path);
    text_.reserve(status.st_size);

    std::array<char, 64 * 1024> block;
    while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            fail_errno("cannot read the topology " + printable(path));
        const bool at_start = text_.size() < block.size();
        text_.append(block.data(), count);
        if (already_read + text_.size() > size_limit)
            refuse_size(path);
        if (at_start && text_.size() >= 4 && detect_encoding(text_) == Encoding::bytes)
            refuse_binary(path, text_);
    }
    if (const Encoding encoding = detect_encoding(text_); encoding != Encoding::bytes)
        text_ = from_utf16(text_, encoding);
    refuse_binary(path, text_);
}

std::optional<std::string_view> TextFile::next_line() {
    if (position_ >= text_.size())
        return std::nullopt;
    const std::string_view rest = std::string_view(text_).substr(position_);
    const std::size_t length =
        std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; }) - rest.begin();
    // A terminal's log has CR CR LF where the program wrote CR LF.
    const std::string_view ending = rest.substr(length);
    position_ += length + (ending.starts_with("\r\r\n") ? 3 : ending.starts_with("\r\n") ? 2 : 1);
    ++line_number_;

    std::string_view line = trim(tidy(rest.substr(0, length)));
    while (line.starts_with('>'))
        line = trim(line.substr(1));
    return line;
}

/// Undoes what web pages and word processors do to pasted text.
std::string_view TextFile::tidy(std::string_view line) {
    if (std::ranges::all_of(line, [](char c) { return static_cast<unsigned char>(c) < 0x80; }))
        return line;
    tidied_ =
        as_utf8(line.starts_with(byte_order_mark) ? line.substr(byte_order_mark.size()) : line);
    replace_all(tidied_, "\u00a0", ' ');
    if (tidied_.find('"') == std::string::npos) {
        replace_all(tidied_, "\u201c", '"');
        replace_all(tidied_, "\u201d", '"');
    }
    return tidied_;
}

}  // namespace ibdk::sim
