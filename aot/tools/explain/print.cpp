#include "aot/tools/explain/print.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <deque>
#include <utility>

namespace ingot::ptx {
namespace {

constexpr int deepest_indent = 16;

/// Writes an address as integer arithmetic. What is not that, or lies too deep, goes by its name.
class AddressWriter {
 public:
  explicit AddressWriter(const std::vector<Node>& nodes) : nodes_(nodes) {}

  std::string write(const Edge& address) const {
    std::string text;
    for (int depth = 1; depth <= deepest; ++depth) {
      std::string deeper = formula(address.node, depth).text;
      if (depth > 1 && deeper.size() > longest) break;
      text = std::move(deeper);
    }
    if (address.note.empty() || address.note == "+0") return text;
    const bool is_negative = address.note.starts_with("+-");
    return fmt::format("{} {} {}", text, is_negative ? '-' : address.note[0],
                       address.note.substr(is_negative ? 2 : 1));
  }

 private:
  static constexpr int deepest = 8;
  static constexpr size_t longest = 72;

  /// Bitwise operations always get parentheses, since nobody remembers how they bind.
  enum Binding { sum, product, atom };
  struct Formula {
    std::string text;
    Binding binding = atom;

    std::string at(Binding least) const { return binding < least ? "(" + text + ")" : text; }
  };

  static bool is_integer_arithmetic(const Node& node) {
    if (node.instruction == nullptr || node.instruction->results.size() != 1) return false;
    const auto is_plain = [](std::string_view modifier) {
      return modifier == "lo" || modifier == "wide" ||
             (type_bits(modifier) >= 32 && modifier.size() == 3 && modifier[0] != 'f');
    };
    return std::ranges::all_of(node.instruction->modifiers(), is_plain) &&
           std::ranges::all_of(node.operands, &std::string::empty, &Edge::note);
  }

  Formula formula(int number, int depth) const {
    const Node& node = nodes_[number];
    Formula by_name{node.name.empty() ? node.text : node.name};
    if (node.instruction == nullptr) return by_name;
    const Instruction& instruction = *node.instruction;
    if (instruction.opcode.starts_with("ld.param") && instruction.results.size() == 1 &&
        node.text.ends_with(']') && !node.address) {
      const std::string place = node.text.substr(node.text.find('['));
      return {place.find('+') == place.npos ? place.substr(1, place.size() - 2) : place};
    }
    if (depth == 0 || node.operands.empty() || node.operands.size() > 3) return by_name;
    const bool only_changes_space = instruction.operation() == "cvta";
    if (!only_changes_space && !is_integer_arithmetic(node)) return by_name;
    std::vector<Formula> operands;
    for (const Edge& edge : node.operands) operands.push_back(formula(edge.node, depth - 1));
    return combine(instruction, operands).value_or(by_name);
  }

  static std::optional<Formula> combine(const Instruction& instruction,
                                        const std::vector<Formula>& operands) {
    const std::string_view operation = instruction.operation();
    const Formula& a = operands[0];
    if (operands.size() == 1) {
      const bool widens = operation == "cvt" && instruction.opcode.ends_with("32");
      return widens || operation == "cvta" ? std::optional(a) : std::nullopt;
    }
    const Formula& b = operands[1];
    Formula times{a.at(product) + " * " + b.at(product), product};
    if (operands.size() == 3) {
      if (operation != "mad") return {};
      return Formula{times.text + " + " + operands[2].text, sum};
    }
    if (operation == "mul") return times;
    if (operation == "add") return Formula{a.text + " + " + b.text, sum};
    if (operation == "sub") return Formula{a.text + " - " + b.at(product), sum};
    for (const auto& [name, sign] : {std::pair{"shl", "<<"},
                                     {"shr", ">>"},
                                     {"and", "&"},
                                     {"or", "|"},
                                     {"xor", "^"},
                                     {"div", "/"},
                                     {"rem", "%"}}) {
      if (operation == name)
        return Formula{fmt::format("({} {} {})", a.at(atom), sign, b.at(atom))};
    }
    return {};
  }

  const std::vector<Node>& nodes_;
};

class Painter {
 public:
  Painter(const Expression& expression, int depth)
      : expression_(expression), nodes_(expression.nodes), depth_(depth), marks_(nodes_.size()) {
    count_uses();
    int last_line = 0;
    for (const Node& node : nodes_) last_line = std::max(last_line, node.line);
    gutter_ = std::to_string(last_line).size();
  }

  std::string draw() {
    for (const Edge& root : expression_.roots) marks_[root.node].is_queued = true;
    for (const Edge& root : expression_.roots) {
      const bool is_copy = root.note != nodes_[root.node].name;
      draw_tree(root.node, is_copy ? root.note + " = " : "");
    }
    for (; !queue_.empty(); queue_.pop_front()) draw_tree(queue_.front(), "");
    return std::move(text_);
  }

 private:
  struct Marks {
    int distance = INT_MAX;  // from the nearest root
    int uses = 0;
    bool is_queued = false;
    bool is_drawn = false;
  };

  void count_uses() {
    std::deque<int> pending;
    const auto reach = [&](int node, int distance) {
      if (marks_[node].uses++ > 0) return;
      marks_[node].distance = distance;
      if (has_branches(node)) pending.push_back(node);
    };
    for (const Edge& root : expression_.roots) reach(root.node, 0);
    for (; !pending.empty(); pending.pop_front()) {
      const int node = pending.front();
      for (const Edge& edge : nodes_[node].operands) reach(edge.node, marks_[node].distance + 1);
    }
  }

  bool has_branches(int node) const {
    return !nodes_[node].operands.empty() && marks_[node].distance < depth_;
  }

  void add_line(int line, const std::string& text) {
    text_ += fmt::format("{:>{}}  {}\n", line != 0 ? std::to_string(line) : "", gutter_, text);
  }

  std::string definition(int number) const {
    const Node& node = nodes_[number];
    const bool has_both = !node.name.empty() && !node.text.empty();
    std::string text = node.name + (has_both ? " = " : "") + node.text;
    if (node.address) text += " at " + AddressWriter(nodes_).write(*node.address);
    if (!node.operands.empty() && !has_branches(number)) text += " ...";
    return text;
  }

  void draw_tree(int number, const std::string& alias) {
    text_ += '\n';
    if (std::exchange(marks_[number].is_drawn, true) && has_branches(number)) {
      return add_line(0, alias + nodes_[number].name);
    }
    add_line(nodes_[number].line, alias + definition(number));
    draw_branches(number, "", 1);
  }

  void draw_branches(int number, const std::string& indent, int level) {
    if (!has_branches(number)) return;
    for (const Edge& edge : nodes_[number].operands) {
      const bool is_last = &edge == &nodes_[number].operands.back();
      const std::string lead =
          indent + (is_last ? "└─ " : "├─ ") + (edge.note.empty() ? "" : edge.note + ": ");
      Marks& marks = marks_[edge.node];
      if (has_branches(edge.node) && (marks.uses > 1 || level == deepest_indent)) {
        add_line(0, lead + nodes_[edge.node].name);
        if (!std::exchange(marks.is_queued, true)) queue_.push_back(edge.node);
      } else {
        add_line(nodes_[edge.node].line, lead + definition(edge.node));
        draw_branches(edge.node, indent + (is_last ? "   " : "│  "), level + 1);
      }
    }
  }

  const Expression& expression_;
  const std::vector<Node>& nodes_;
  int depth_;
  std::vector<Marks> marks_;
  size_t gutter_ = 0;
  std::deque<int> queue_;
  std::string text_;
};

}  // namespace

std::string draw(const Expression& expression, int depth) {
  return Painter(expression, depth).draw();
}

}  // namespace ingot::ptx
