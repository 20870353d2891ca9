#include "sim/topology/syntax.hpp"

#include "lib/base/fail.hpp"
#include "sim/text.hpp"
#include "sim/topology/topology.hpp"

#include <algorithm>
#include <array>

namespace ibdk::sim::syntax {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t longest_name = 255;

bool is_digit(char c) noexcept {
    return c >= '0' && c <= '9';
}

bool is_letter(char c) noexcept {
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

/// Blanks may be anywhere between the parts of a line, or nowhere.
class Scanner {
public:
    explicit Scanner(std::string_view text) noexcept : rest_(trim(text)) {}

    std::string_view rest() const noexcept { return rest_; }
    bool at_digit() const noexcept { return !rest_.empty() && is_digit(rest_.front()); }

    bool skip(std::string_view text) noexcept {
        const bool found = equal_ignoring_case(rest_.substr(0, text.size()), text);
        take(found ? text.size() : 0);
        return found;
    }

    template <class Predicate>
    std::string_view take_while(Predicate predicate) noexcept {
        return take(std::ranges::find_if_not(rest_, predicate) - rest_.begin());
    }

    std::string_view letters() noexcept { return take_while(is_letter); }
    std::string_view word() noexcept {
        return take_while([](char c) { return c != ' ' && c != '\t'; });
    }

    std::uint64_t number(std::string_view what, int base, std::uint64_t least, std::uint64_t most) {
        const std::string_view before = rest_;
        const auto value =
            parse_unsigned(take_while([](char c) { return is_digit(c) || is_letter(c); }), base);
        if (!value)
            expected(what, before);
        if (*value < least || *value > most)
            reject("{} is {}, and must be from {} to {}", what, *value, least, most);
        return *value;
    }

    void expect(std::string_view text) {
        if (!skip(text))
            expected(fmt::format("'{}'", text), rest_);
    }

    std::string_view quoted(std::string_view what) {
        if (!rest_.starts_with('"'))
            expected(fmt::format("{} in quotes", what), rest_);
        const std::size_t end = rest_.find('"', 1);
        if (end == npos)
            expected(fmt::format("the end of {}", what), "");
        return take(end + 1).substr(1, end - 1);
    }

    [[noreturn]] static void expected(std::string_view what, std::string_view found) {
        if (found.empty())
            reject("the line ends before {}: is it cut short?", what);
        reject("expected {} at \"{}\"", what, excerpt(found));
    }

private:
    std::string_view take(std::size_t size) noexcept {
        const std::string_view taken = rest_.substr(0, size);
        rest_ = trim(rest_.substr(size));
        return taken;
    }

    std::string_view rest_;
};

std::string_view node_name(Scanner& scanner) {
    const std::string_view name = scanner.quoted("a node's name");
    if (name.empty() || name.size() > longest_name)
        reject("a node's name has 1 to {} bytes, not {}", longest_name, name.size());
    return name;
}

Guid optional_guid(Scanner& scanner) {
    if (!scanner.skip("("))
        return Guid{};
    const Guid guid{scanner.number("a port's GUID", 16, 0, UINT64_MAX)};
    scanner.expect(")");
    return guid;
}

/// After the opening bracket. With --grouping, the number on the chassis follows.
std::uint8_t port_number(Scanner& scanner) {
    const auto number = scanner.number("a port's number", 10, 1, NodeSpec::max_ports);
    scanner.expect("]");
    if (scanner.skip("[ext")) {
        scanner.take_while(is_digit);
        scanner.expect("]");
    }
    return number;
}

/// From words such as "base port 0 lid 6 lmc 0". A port that no manager has seen shows 65535.
Address find_address(std::string_view text) {
    Address address;
    for (Scanner scanner(text); !scanner.rest().empty();) {
        const std::string_view word = scanner.word();
        if (equal_ignoring_case(word, "lid") && scanner.at_digit())
            address.lid = static_cast<Lid>(scanner.number("a LID", 10, 0, 0xffff));
        else if (equal_ignoring_case(word, "lmc") && scanner.at_digit())
            address.lmc = scanner.number("an LMC", 10, 0, 7);
    }
    return address.lid < first_multicast_lid ? address : Address{};
}

NodeLine parse_node(wire::NodeType type, Scanner& scanner) {
    NodeLine node{.type = type};
    node.port_count = scanner.number("the number of ports", 10, 1, NodeSpec::max_ports);
    node.name = node_name(scanner);
    if (scanner.rest().empty())
        return node;
    scanner.expect("#");

    std::string_view tail = scanner.rest();
    if (tail.starts_with('"')) {
        // A description may hold quotes of its own.
        const std::size_t end = tail.rfind('"');
        if (end == 0)
            Scanner::expected("the end of the node's description", "");
        node.description = tail.substr(1, end - 1);
        tail.remove_prefix(end + 1);
    } else if (!tail.empty()) {
        // Early versions of ibnetdiscover wrote no quotes.
        std::size_t end = tail.size();
        for (const std::string_view marker : {" enhanced port ", " base port ", " lid "})
            end = std::min(end, tail.find(marker));
        node.description = tail.substr(0, end);
        tail.remove_prefix(end);
    }
    node.enhanced_port0 = tail.find("enhanced") != npos;
    node.address = find_address(tail);
    return node;
}

unsigned rate_mask(Scanner& scanner, Key key) {
    if (key == Key::widths)
        return scanner.number("the mask of link widths", 10, 1, 31);
    if (key == Key::extended_speeds)
        return scanner.number("the mask of extended link speeds", 10, 0, 15);
    // To ibsim, zero is QDR.
    const unsigned speeds = scanner.number("the mask of link speeds", 10, 0, 7);
    return speeds != 0 ? speeds : 4;
}

void parse_port_options(Scanner& scanner, RateMasks& masks) {
    while (!scanner.rest().empty() && !scanner.skip("#")) {
        if (scanner.skip("w="))
            masks.widths = rate_mask(scanner, Key::widths);
        else if (scanner.skip("s="))
            masks.speeds = rate_mask(scanner, Key::speeds);
        else if (scanner.skip("e="))
            masks.extended_speeds = rate_mask(scanner, Key::extended_speeds);
        else
            Scanner::expected("w=, s=, e= or a comment", scanner.rest());
    }
}

void parse_port_comment(std::string_view comment, PortLine& port) {
    const std::size_t first_quote = comment.find('"');
    const std::size_t last_quote = comment.rfind('"');
    if (Scanner(comment).skip("lid"))
        port.address = find_address(comment.substr(0, first_quote));
    for (Scanner tail(comment.substr(last_quote + 1)); !tail.rest().empty() && !port.rate;) {
        const std::string_view word = tail.word();
        port.rate = parse_link_rate(word);
        port.unknown_rate |= word.find("??") != npos;
        const std::size_t times = word.find('x');
        if (!port.rate && times <= 2 && is_digit(word.front()) && word.ends_with("DR"))
            reject("the link's rate is \"{}\", and rates go from 1xSDR to 12xNDR", excerpt(word));
    }
    port.lacks_rate =
        !port.rate && !port.unknown_rate && (first_quote == 0 || comment.starts_with("lid"));
}

Line parse_port(Scanner& scanner, bool defines_alias) {
    // A shell's prompt or job notice has brackets too: "[root@host ~]#", "[1]+ Done", "[1] 4711".
    Scanner ahead = scanner;
    if (ahead.take_while(is_digit).empty() || !(ahead.rest().empty() || ahead.skip("]")) ||
        ahead.skip("+") || ahead.skip("-") || ahead.at_digit())
        return Other{};

    PortLine port{.defines_alias = defines_alias};
    port.port = port_number(scanner);
    port.guid = optional_guid(scanner);
    port.peer = node_name(scanner);
    if (scanner.skip("["))
        port.peer_port = port_number(scanner);
    port.peer_guid = optional_guid(scanner);
    parse_port_options(scanner, port.masks);
    parse_port_comment(scanner.rest(), port);
    return port;
}

Line parse_setting(std::string_view word, Scanner& scanner) {
    struct Spelling {
        std::string_view word;
        Key key;
        std::uint64_t most = UINT64_MAX;
    };
    static constexpr std::array<Spelling, 11> spellings{{
        {"vendid", Key::vendor_id, 0xff'ffff},
        {"devid", Key::device_id, 0xffff},
        {"sysimgguid", Key::system_image_guid},
        {"caguid", Key::host_guid},
        {"hcaguids", Key::host_guid},
        {"switchguid", Key::switch_guid},
        {"switchguids", Key::switch_guid},
        {"rtguid", Key::router_guid},
        {"width", Key::widths},
        {"speed", Key::speeds},
        {"extspeed", Key::extended_speeds},
    }};

    if (equal_ignoring_case(word, "module"))
        return Module{scanner.quoted("the module's name").substr(0, longest_name)};
    for (const Spelling& spelling : spellings) {
        if (!equal_ignoring_case(word, spelling.word))
            continue;
        Setting setting{.key = spelling.key, .relative = scanner.skip("+")};
        setting.value = spelling.key >= Key::widths
                            ? rate_mask(scanner, spelling.key)
                            : scanner.number(spelling.word, 10, 0, spelling.most);
        setting.port_guid = optional_guid(scanner);
        return setting;
    }
    return Other{};
}

std::optional<wire::NodeType> node_type(std::string_view word) noexcept {
    if (equal_ignoring_case(word, "Switch"))
        return wire::NodeType::switch_node;
    if (equal_ignoring_case(word, "Ca") || equal_ignoring_case(word, "Hca"))
        return wire::NodeType::channel_adapter;
    if (equal_ignoring_case(word, "Rt"))
        return wire::NodeType::router;
    return std::nullopt;
}

}  // namespace

Line parse_line(std::string_view line) {
    Scanner scanner(line);
    if (scanner.skip("#")) {
        if (!scanner.skip("Initiated") || !scanner.skip("from") || !scanner.skip("node"))
            return Other{};
        return InitiatedFrom{Guid{parse_unsigned(scanner.word(), 16).value_or(0)}};
    }
    if (const bool defines_alias = scanner.skip("@["); defines_alias || scanner.skip("["))
        return parse_port(scanner, defines_alias);

    const std::string_view word = scanner.letters();
    const bool at_quote = scanner.rest().starts_with('"');
    if (const auto type = node_type(word); type && (scanner.at_digit() || at_quote))
        return parse_node(*type, scanner);
    if (scanner.skip("="))
        return parse_setting(word, scanner);
    if (word == "include" && at_quote)
        return Include{scanner.quoted("a file's name")};
    if (word == "do" && line.size() > word.size() && !scanner.rest().empty())
        reject("ibsim's \"do\" commands are not run: remove the line, and use the console");
    if (!word.empty() && !scanner.take_while(is_digit).empty() && scanner.skip("\""))
        reject("\"{}\" is no kind of node: write Switch, Ca, Hca or Rt", excerpt(word));
    return Other{};
}

std::string_view recognize_foreign(std::string_view line) noexcept {
    const auto has = [&](std::string_view text) { return line.find(text) != npos; };
    if (has("==("))
        return "iblinkinfo's output";
    if ((line.starts_with("SW ") || line.starts_with("CA ")) && has(" 0x") && has("( '"))
        return "the output of ibnetdiscover --ports";
    if (has(": 0x") && has(" ports "))
        return "a list of nodes without their links";
    if (line.starts_with("CA '"))
        return "ibstat's output";
    if (line.starts_with("SwitchName="))
        return "Slurm's topology.conf";
    if (has("=0x") && has(":") && line.ends_with(';'))
        return "OpenSM's partitions.conf";
    if (line.starts_with('{') || line.starts_with("[{"))
        return "JSON";
    if (line.starts_with('<'))
        return "HTML or XML";
    return {};
}

}  // namespace ibdk::sim::syntax
