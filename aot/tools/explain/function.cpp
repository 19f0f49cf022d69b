#include "aot/tools/explain/function.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "aot/tools/explain/scopes.h"
#include "ir/error.h"

namespace ingot::ptx {
namespace {

constexpr size_t deepest_nesting = 200;
constexpr std::string_view carry_flag = "%carry_flag";

bool is_any(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, text) != 0;
}

/// Nearly every instruction writes its first operand, unless that is an address.
bool writes_first_operand(const Instruction& instruction) {
  const std::string_view operation = instruction.operation();
  if (instruction.operands.empty() || instruction.operands[0].is_address) return false;
  if (is_any(operation, {"bar", "barrier"})) return instruction.has_modifier("red");
  if (operation == "tcgen05") return instruction.has_modifier("ld");
  if (operation == "wgmma") return instruction.has_modifier("mma_async");
  return !is_any(operation,
                 {"bra", "brx", "cp", "nanosleep", "pmevent", "setmaxnreg", "stackrestore"});
}

class Parser {
 public:
  explicit Parser(Tokens& tokens) : tokens_(tokens) {}

  Function parse(const std::string& name) {
    function_.name = name;
    function_.first_line = tokens_.peek().line;
    scopes_.declare(carry_flag, {.bits = 1});
    while (!tokens_.take_if("{")) {
      if (tokens_.take() != ".reg") continue;
      Declaration parameter = parse_type();
      parameter.role = Role::own_parameter;
      scopes_.declare(tokens_.take_name(), parameter);
    }
    while (scopes_.depth() > 0) {
      function_.last_line = tokens_.peek().line;
      parse_statement();
    }
    for (Instruction& instruction : function_.instructions) resolve_targets(instruction);
    return std::move(function_);
  }

 private:
  /// What a branch may name: a place, or a list of labels.
  struct Destination {
    size_t position;
    std::vector<std::string_view> list;
  };

  void parse_statement() {
    if (tokens_.take_if("{")) {
      if (scopes_.depth() == deepest_nesting) tokens_.reject("braces are nested too deeply");
      scopes_.open();
    } else if (tokens_.take_if("}")) {
      scopes_.close();
    } else if (tokens_.take_if(".reg")) {
      parse_registers();
    } else if (tokens_.take_if(".param")) {
      parse_call_parameter();
    } else if (tokens_.take_if(".loc")) {
      skip_location();
    } else if (tokens_.peek().text.starts_with('.')) {
      skip_statement();
    } else if (tokens_.peek(1).text == ":") {
      parse_label();
    } else if (!tokens_.take_if(";")) {
      function_.instructions.push_back(parse_instruction());
    }
  }

  void skip_statement() {
    while (!tokens_.take_if(";")) tokens_.take();
  }

  /// `.loc 2 216 16, function_name NAME, inlined_at 1 8 39` has no semicolon.
  void skip_location() {
    while (is_number(tokens_.peek().text) ||
           is_any(tokens_.peek().text, {",", "+", "function_name", "inlined_at"})) {
      if (tokens_.take() == "function_name") tokens_.take();
    }
  }

  Declaration parse_type() {
    Declaration declaration;
    while (tokens_.peek().text.starts_with('.')) {
      const std::string_view modifier = tokens_.take().substr(1);
      if (modifier == "align") tokens_.take();
      if (is_any(modifier, {"v2", "v4"})) declaration.lanes = modifier[1] - '0';
      declaration.bits = std::max(declaration.bits, type_bits(modifier));
    }
    if (declaration.bits == 0) tokens_.reject_next("a type");
    return declaration;
  }

  void parse_registers() {
    const Declaration type = parse_type();
    do {
      Declaration declaration = type;
      const std::string_view name = tokens_.take_name();
      if (tokens_.take_if("<")) {
        if (!is_number(tokens_.peek().text)) tokens_.reject_next("a number of registers");
        const std::string_view count = tokens_.take();
        std::from_chars(count.data(), count.data() + count.size(), declaration.count);
        tokens_.require(">");
      }
      scopes_.declare(name, declaration);
    } while (tokens_.take_if(","));
    tokens_.require(";");
  }

  /// An array stays memory.
  void parse_call_parameter() {
    Declaration parameter = parse_type();
    parameter.role = Role::call_parameter;
    if (tokens_.peek(1).text == ";") scopes_.declare(tokens_.take_name(), parameter);
    skip_statement();
  }

  void parse_label() {
    const int line = tokens_.peek().line;
    const std::string_view name = tokens_.take_name();
    tokens_.take();
    Destination destination{function_.instructions.size()};
    if (tokens_.take_if(".branchtargets")) {
      do {
        destination.list.push_back(tokens_.take_name());
      } while (tokens_.take_if(","));
    } else {
      function_.labels.push_back({std::string(name), destination.position, line});
    }
    if (!destinations_.emplace(std::pair(scopes_.current(), name), destination).second) {
      tokens_.reject(fmt::format("the label {} is defined twice", name), line);
    }
  }

  Instruction parse_instruction() {
    Instruction instruction{.line = tokens_.peek().line, .scope = scopes_.current()};
    if (tokens_.take_if("@")) {
      const bool is_negated = tokens_.take_if("!");
      const std::string_view name = tokens_.take_name();
      const std::vector<Element> found = scopes_.find(name);
      if (found.empty()) reject_undeclared(name, instruction.line);
      instruction.guard = found[0];
      instruction.guard->is_decorated = is_negated;
    }
    const std::string_view opcode = tokens_.peek().text;
    if (!is_name(opcode) || opcode[0] == '%') tokens_.reject_next("an instruction");
    do {
      instruction.opcode += tokens_.take();
    } while (tokens_.peek().text.starts_with('.'));

    const bool may_write = instruction.operation() != "call" || tokens_.peek().text == "(";
    while (!tokens_.take_if(";")) {
      if (!instruction.operands.empty() && !tokens_.take_if(",")) tokens_.reject_next("',' or ';'");
      instruction.operands.push_back(parse_operand());
    }
    if (may_write && writes_first_operand(instruction)) take_results(instruction);
    add_carry(instruction);
    pass_call_parameter(instruction);
    return instruction;
  }

  Operand parse_operand() {
    Operand operand;
    const bool is_call_list = tokens_.peek().text == "(" && !is_number(tokens_.peek(1).text) &&
                              !is_any(tokens_.peek(1).text, {"-", "("});
    if (tokens_.take_if("[")) {
      operand.is_address = true;
      do {  // a texture or a tensor has a list of coordinates too
        tokens_.take_if("{") ? parse_list(operand, "}") : parse_element(operand);
      } while (tokens_.take_if(","));
      tokens_.require("]");
    } else if (tokens_.take_if("{")) {
      parse_list(operand, "}");
    } else if (is_call_list) {
      tokens_.take();
      if (!tokens_.take_if(")")) parse_list(operand, ")");
    } else {
      parse_element(operand);
    }
    if (tokens_.take_if("|")) parse_element(operand);
    return operand;
  }

  void parse_list(Operand& operand, std::string_view end) {
    do {
      parse_element(operand);
    } while (tokens_.take_if(","));
    tokens_.require(end);
  }

  /// Takes a whole constant expression, or a register with whatever is written around it.
  void parse_element(Operand& operand) {
    std::string text;
    std::vector<Element> registers;
    int count = 0;
    bool follows_word = false;
    for (int open = 0;; ++count) {
      const auto [next, line] = tokens_.peek();
      const bool is_word = is_name(next) || is_number(next);
      if (next.empty() || next[0] == '.' || next[0] == '"' || (is_word && follows_word) ||
          is_any(next, {",", ";", "{", "}", "[", "]", "@"}) ||
          (open == 0 && is_any(next, {")", "|"}))) {
        break;
      }
      open += (next == "(" ? 1 : 0) - (next == ")" ? 1 : 0);
      follows_word = is_word;
      if (is_name(next) && registers.empty()) registers = find_operand(next, line);
      text += tokens_.take();
    }
    if (count == 0) tokens_.reject_next("an operand");
    if (count > 1 && !registers.empty()) registers = {{text, registers[0].register_number, true}};
    if (registers.empty()) registers = {{text}};
    operand.elements.insert(operand.elements.end(), registers.begin(), registers.end());
  }

  std::vector<Element> find_operand(std::string_view word, int line) {
    std::vector<Element> found = scopes_.find(word);
    const bool needs_declaring = word.size() > 1 && word[0] == '%' && !is_special_register(word);
    if (found.empty() && needs_declaring) reject_undeclared(word, line);
    return found;
  }

  [[noreturn]] void reject_undeclared(std::string_view name, int line) const {
    tokens_.reject(fmt::format("{} is not a declared register", name), line);
  }

  void take_results(Instruction& instruction) const {
    instruction.results = instruction.operands[0].elements;
    const auto is_known = [](const Element& it) { return it.is_register() || it.text == "_"; };
    const auto unknown = std::ranges::find_if_not(instruction.results, is_known);
    if (unknown != instruction.results.end() && instruction.operation() != "call") {
      reject_undeclared(unknown->text, instruction.line);
    }
    // `wgmma` adds to its results in place, so it reads them too.
    if (instruction.operation() != "wgmma")
      instruction.operands.erase(instruction.operands.begin());
  }

  void add_carry(Instruction& instruction) {
    if (is_any(instruction.operation(), {"addc", "subc", "madc"})) {
      instruction.operands.push_back({scopes_.find(carry_flag)});
    }
    if (instruction.has_modifier("cc")) instruction.results.push_back(scopes_.find(carry_flag)[0]);
  }

  /// Turns the stores and loads around a call into copies, so that a value is followed through it.
  void pass_call_parameter(Instruction& instruction) const {
    if (!instruction.has_modifier("param") || instruction.operands.empty()) return;
    const Operand& address = instruction.operands[0];
    if (!address.is_address || !address.elements[0].is_register()) return;
    const int number = address.elements[0].register_number;
    const Register& parameter = function_.registers[number];
    const std::string& text = address.elements[0].text;
    const bool is_whole = text == parameter.name || text == parameter.name + "+0";
    if (parameter.role != Role::call_parameter || !is_whole) return;

    const Element whole{parameter.name, number};
    if (instruction.operation() == "st") {
      instruction.results = {whole};
      instruction.operands.erase(instruction.operands.begin());
    } else {
      instruction.operands[0] = {{whole}};
    }
    if (type_bits(instruction.modifiers().back()) == parameter.bits) instruction.opcode = "mov";
  }

  const Destination& find_destination(std::string_view name, const Instruction& branch) const {
    for (int scope = branch.scope; scope >= 0; scope = function_.scope_parents[scope]) {
      const auto found = destinations_.find({scope, name});
      if (found != destinations_.end()) return found->second;
    }
    tokens_.reject(fmt::format("there is no label {}", name), branch.line);
  }

  void resolve_targets(Instruction& branch) const {
    if (!is_any(branch.operation(), {"bra", "brx"})) return;
    if (branch.operands.empty() || branch.operands.back().elements.empty()) {
      tokens_.reject("this branch has no label", branch.line);
    }
    const Destination& named = find_destination(branch.operands.back().elements[0].text, branch);
    if (named.list.empty()) branch.targets = {named.position};
    for (const std::string_view label : named.list) {
      branch.targets.push_back(find_destination(label, branch).position);
    }
  }

  Tokens& tokens_;
  Function function_;
  Scopes scopes_{function_};
  std::map<std::pair<int, std::string_view>, Destination> destinations_;
};

/// Moves past the partner of an opening bracket that has just been taken.
void skip_brackets(Tokens& tokens, std::string_view open, std::string_view close, int line) {
  for (int64_t depth = 1; depth > 0;) {
    if (tokens.is_done()) tokens.reject(fmt::format("this '{}' is never closed", open), line);
    const std::string_view text = tokens.take();
    depth += (text == open ? 1 : 0) - (text == close ? 1 : 0);
  }
}

std::string_view take_function_name(Tokens& tokens) {
  tokens.take_if(".attribute");
  for (int line = tokens.peek().line; tokens.take_if("(");) skip_brackets(tokens, "(", ")", line);
  return tokens.take_name();
}

}  // namespace

std::string_view Instruction::operation() const {
  return std::string_view(opcode).substr(0, opcode.find('.'));
}

std::vector<std::string_view> Instruction::modifiers() const {
  std::vector<std::string_view> list;
  std::string_view rest = std::string_view(opcode).substr(operation().size());
  for (; !rest.empty(); rest.remove_prefix(list.back().size() + 1)) {
    list.push_back(rest.substr(1, rest.find('.', 1) - 1));
  }
  return list;
}

bool Instruction::has_modifier(std::string_view modifier) const {
  return std::ranges::count(modifiers(), modifier) != 0;
}

int type_bits(std::string_view modifier) {
  if (modifier == "pred") return 1;
  if (modifier.size() > 2 && modifier.ends_with("x2")) {
    const std::string_view element = modifier.substr(0, modifier.size() - 2);
    return element.ends_with("x2") ? 0 : 2 * type_bits(element);
  }
  if (modifier == "e2m1") return 4;
  if (is_any(modifier, {"e4m3", "e5m2", "e2m3", "e3m2", "ue8m0"})) return 8;
  for (const std::string_view kind : {"b", "u", "s", "f", "bf", "tf"}) {
    if (!modifier.starts_with(kind)) continue;
    constexpr std::array widths{"8", "16", "32", "64", "128"};
    const auto width = std::ranges::find(widths, modifier.substr(kind.size()));
    if (width != widths.end()) return 8 << (width - widths.begin());
  }
  return 0;
}

std::vector<FunctionPlace> find_functions(Tokens& tokens) {
  std::vector<FunctionPlace> places;
  std::optional<FunctionPlace> heading;
  while (!tokens.is_done()) {
    const size_t position = tokens.position();
    const int line = tokens.peek().line;
    const std::string_view text = tokens.take();
    if (is_any(text, {".entry", ".func"})) {
      heading = {std::string(take_function_name(tokens)), text == ".entry", position};
    } else if (text == ".pragma") {
      while (tokens.take() != ";") continue;  // in a heading, this semicolon does not end it
    } else if (text == "}") {
      tokens.reject("this '}' closes nothing", line);
    } else if (is_any(text, {"{", ";"})) {
      if (text == "{") skip_brackets(tokens, "{", "}", line);
      if (text == "{" && heading) places.push_back(*heading);
      heading.reset();
    }
  }
  if (heading) tokens.reject(fmt::format("the file ends before the body of {}", heading->name));
  return places;
}

Function parse_function(Tokens& tokens, const FunctionPlace& place) {
  tokens.seek(place.position);
  return Parser(tokens).parse(place.name);
}

}  // namespace ingot::ptx
