#include "sim/console_output.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace ibdk::sim {
namespace {

struct CellText {
    std::string operator()(std::monostate /*empty*/) const { return "-"; }
    std::string operator()(bool value) const { return value ? "yes" : "no"; }
    std::string operator()(const auto& value) const { return fmt::format("{}", value); }
};

struct CellJson {
    nlohmann::ordered_json operator()(std::monostate /*empty*/) const { return nullptr; }
    nlohmann::ordered_json operator()(const auto& value) const { return value; }
};

std::size_t characters(const std::string& text) noexcept {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string to_text(const ConsoleOutput& output) {
    if (const auto* sentence = std::get_if<std::string>(&output))
        return sentence->empty() ? "" : *sentence + '\n';
    const auto& table = std::get<ConsoleTable>(output);
    if (table.rows.empty())
        return fmt::format("no {}\n", table.name);

    std::vector<std::vector<std::string>> lines{{table.columns.begin(), table.columns.end()}};
    for (const auto& row : table.rows) {
        auto& line = lines.emplace_back();
        for (const ConsoleTable::Cell& cell : row)
            line.push_back(std::visit(CellText{}, cell));
    }
    std::vector<std::size_t> widths(table.columns.size());
    for (const auto& line : lines)
        for (std::size_t i = 0; i < line.size(); ++i)
            widths[i] = std::max(widths[i], characters(line[i]));

    std::string text;
    for (const auto& line : lines) {
        for (std::size_t i = 0; i + 1 < line.size(); ++i)
            text.append(line[i]).append(widths[i] + 2 - characters(line[i]), ' ');
        text.append(line.back()) += '\n';
    }
    return text;
}

std::string to_json(const ConsoleOutput& output) {
    nlohmann::ordered_json value;
    if (const auto* table = std::get_if<ConsoleTable>(&output)) {
        auto& rows = value[std::string(table->name)] = nlohmann::ordered_json::array();
        for (const auto& row : table->rows) {
            auto& object = rows.emplace_back();
            for (std::size_t i = 0; i < row.size(); ++i)
                object[std::string(table->columns[i])] = std::visit(CellJson{}, row[i]);
        }
    } else {
        value["done"] = std::get<std::string>(output);
    }
    return value.dump() + '\n';
}

}  // namespace ibdk::sim
