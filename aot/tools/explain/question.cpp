#include "aot/tools/explain/question.h"

#include <algorithm>
#include <map>

#include "aot/bundle/notes.h"
#include "ir/error.h"

namespace ingot::ptx {
namespace {

/// Such as "%f1 to %f18, %p1, t".
std::string list_registers(const Function& function) {
  std::map<std::string, std::set<std::pair<size_t, std::string>>> families;
  for (const Register& known : function.registers) {
    const std::string stem = known.name.substr(0, known.name.find_last_not_of("0123456789") + 1);
    families[stem].emplace(known.name.size(), known.name);
  }
  std::vector<std::string> ranges;
  for (const auto& [stem, names] : families) {
    ranges.push_back(names.begin()->second +
                     (names.size() > 1 ? " to " + names.rbegin()->second : ""));
  }
  return ranges.empty() ? "none" : list_some(ranges);
}

bool reads(const Instruction& instruction, const std::set<int>& registers) {
  const auto is_one = [&](const Element& it) { return registers.contains(it.register_number); };
  return (instruction.guard && is_one(*instruction.guard)) ||
         std::ranges::any_of(instruction.operands, [&](const Operand& operand) {
           return std::ranges::any_of(operand.elements, is_one);
         });
}

void require_reachable(const Function& function, const Flow& flow, size_t position) {
  if (flow.is_reachable(position)) return;
  fail("no path through {} reaches line {}", function.name, function.instructions[position].line);
}

/// Inline assembly may put several instructions, and several scopes, on one line.
Value value_reaching(const Function& function, Flow& flow, const std::set<int>& registers,
                     int line) {
  const std::vector<Instruction>& all = function.instructions;
  auto place = std::ranges::lower_bound(all, line, {}, &Instruction::line);
  if (place == all.end()) --place;
  for (auto other = place; other != all.end() && other->line == line; ++other) {
    if (!reads(*other, registers)) continue;
    place = other;
    break;
  }
  const size_t position = place - all.begin();
  require_reachable(function, flow, position);
  for (int scope = place->scope; scope >= 0; scope = function.scope_parents[scope]) {
    for (const int number : registers) {
      if (function.registers[number].scope == scope) return {number, flow.before(number, position)};
    }
  }
  fail("{} belongs to a block of braces that line {} is outside of",
       function.registers[*registers.begin()].name, line);
}

/// Those on one line, or with a line of 0 all of them.
std::vector<Value> definitions_of(const Function& function, const Flow& flow,
                                  const std::set<int>& registers, int line) {
  std::vector<Value> values;
  for (const int number : registers) {
    for (const size_t position : flow.writers(number)) {
      if (line != 0 && function.instructions[position].line != line) continue;
      values.push_back({number, {Origin::Kind::instruction, position}});
    }
  }
  std::ranges::sort(values, {}, &Value::origin);
  return values;
}

[[noreturn]] void ask_for_line(const Function& function, const std::string& name,
                               const std::vector<Value>& definitions) {
  std::vector<std::string> lines;
  for (const Value& value : definitions) {
    const Instruction& instruction = function.instructions[value.origin.position];
    lines.push_back(fmt::format("line {}: {}{}", instruction.line, instruction.opcode,
                                instruction.guard ? ", predicated" : ""));
  }
  fail(
      "{} has {} definitions in {}:\n  {}\n"
      "  choose one with --line N, or give a line that reads it to see all that reach there",
      name, lines.size(), function.name, list_some(lines, "\n  "));
}

}  // namespace

std::string list_some(const std::vector<std::string>& items, std::string_view separator) {
  constexpr size_t most = 20;
  std::string text;
  for (size_t i = 0; i < std::min(most, items.size()); ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : separator, items[i]);
  }
  if (items.size() > most) text += fmt::format("{}and {} more", separator, items.size() - most);
  return text;
}

std::set<int> find_registers(const Function& function, const std::vector<std::string>& names) {
  std::set<int> found;
  for (const std::string& name : names) {
    bool is_used = false;
    for (size_t number = 0; number < function.registers.size(); ++number) {
      if (function.registers[number].name != name) continue;
      found.insert(static_cast<int>(number));
      is_used = true;
    }
    if (is_used) continue;
    fail("{} uses no register '{}'\n  it uses {}", function.name, printable(name),
         list_registers(function));
  }
  return found;
}

std::vector<Value> find_values(const Function& function, Flow& flow, std::string name, int line) {
  const bool wants_high = name.ends_with(".hi");
  const bool wants_half = wants_high || name.ends_with(".lo");
  if (wants_half) name.resize(name.size() - 3);
  const std::set<int> registers = find_registers(function, {name});
  if (line != 0 && (line < function.first_line || line > function.last_line)) {
    fail("line {} is outside {}, which has lines {} to {}", line, function.name,
         function.first_line, function.last_line);
  }

  std::vector<Value> values = definitions_of(function, flow, registers, line);
  if (line == 0 && values.size() > 1) ask_for_line(function, name, values);
  for (const Value& value : values) require_reachable(function, flow, value.origin.position);
  if (values.empty()) {
    values = {line == 0 ? Value{*registers.begin()}
                        : value_reaching(function, flow, registers, line)};
  }
  if (!wants_half) return values;
  for (Value& value : values) {
    const int half = function.registers[value.register_number].bits / 2;
    if (half == 0) fail("{} is a predicate, which has no halves", name);
    value.part = {wants_high ? half : 0, half};
  }
  return values;
}

}  // namespace ingot::ptx
