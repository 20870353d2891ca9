// What a console command prints, as text or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace ibdk::sim {

/// In JSON it is {"name": [{"column": value, ...}, ...]}. Strings are printable UTF-8.
struct ConsoleTable {
    /// Empty is null in JSON, and "-" in text.
    using Cell = std::variant<std::monostate, std::string, std::uint64_t, double, bool>;

    std::string_view name;
    std::vector<std::string_view> columns;
    std::vector<std::vector<Cell>> rows;
};

/// A table, or a sentence on what was done, which in JSON is {"done": "..."}.
using ConsoleOutput = std::variant<ConsoleTable, std::string>;

/// Each line of either ends in a line break.
std::string to_text(const ConsoleOutput& output);
std::string to_json(const ConsoleOutput& output);

}  // namespace ibdk::sim
