#include "aot/tools/explain/expression.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "ir/scalar.h"

namespace ingot::ptx {
namespace {

/// 0 for the low half of a register, and 1 for the high one.
std::optional<int> half_of(Part part, int register_bits) {
  if (2 * part.bits != register_bits || part.offset % part.bits != 0) return {};
  return part.offset / part.bits;
}

uint64_t bits_in(uint64_t pattern, Part part) {
  return pattern >> part.offset & ~uint64_t{0} >> (64 - part.bits);
}

std::string bit_range(Part part) {
  return fmt::format("{}..{}", part.offset, part.offset + part.bits - 1);
}

/// The floating-point type in which an instruction reads an operand of that width, if any.
std::optional<DType> float_type_of(const Instruction& instruction, int width) {
  const std::vector<std::string_view> modifiers = instruction.modifiers();
  if (modifiers.empty() || width < 16) return {};
  const std::string_view type = modifiers.back();
  const std::optional<DType> dtype = parse_dtype(type.substr(0, type.find('x')));
  return dtype && is_float(*dtype) && bits(*dtype) == width ? dtype : std::nullopt;
}

/// Floats are written as their bits, so this adds the number.
std::string with_float_value(const std::string& literal, std::optional<DType> dtype) {
  if (literal.starts_with("0f") || literal.starts_with("0F")) dtype = DType::f32;
  if (literal.starts_with("0d") || literal.starts_with("0D")) dtype = DType::f64;
  const std::optional<uint64_t> pattern = literal_bits(literal);
  if (!dtype || !pattern || literal == "0") return literal;
  const double value = Scalar{*dtype, bits_in(*pattern, {0, bits(*dtype)})}.as_double();
  return *dtype == DType::f64 ? fmt::format("{} ({})", literal, value)
                              : fmt::format("{} ({})", literal, static_cast<float>(value));
}

std::string show_literal(const std::string& literal, Part part, std::optional<DType> dtype) {
  if (part.is_whole()) return with_float_value(literal, dtype);
  const std::optional<uint64_t> pattern = literal_bits(literal);
  if (!pattern || part.offset + part.bits > 64) {
    return fmt::format("bits {} of {}", bit_range(part), literal);
  }
  const uint64_t kept = bits_in(*pattern, part);
  return kept == 0 ? "0" : with_float_value(fmt::format("0x{:X}", kept), dtype);
}

class Tracer {
 public:
  Tracer(const Function& function, Flow& flow, const std::set<int>& stops)
      : function_(function), flow_(flow), stops_(stops) {}

  Expression trace(const std::vector<Value>& values) {
    for (const Value& value : values) {
      const int bits = bits_of(value) / 2;
      if (!value.part.is_whole() || !is_pair(value)) {
        add_root(value);
      } else {
        add_root({value.register_number, value.origin, {0, bits}});
        add_root({value.register_number, value.origin, {bits, bits}});
      }
    }
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto [number, subject] = pending_.front();
      Node node = describe(subject);
      node.name = std::move(result_.nodes[number].name);
      result_.nodes[number] = std::move(node);
    }
    return std::move(result_);
  }

 private:
  /// A predicated instruction has two nodes: the choice, and the result if the guard holds.
  struct Subject {
    Value value;
    bool guard_holds = false;

    auto operator<=>(const Subject&) const = default;
  };

  /// Where the copies of a value lead: to another value, or to a constant or a symbol.
  struct Source {
    Subject subject;
    const Element* literal = nullptr;
    bool is_stop = false;
  };

  int bits_of(const Value& value) const { return function_.registers[value.register_number].bits; }

  const Instruction* instruction_of(const Value& value) const {
    const bool has_one = value.origin.kind == Origin::Kind::instruction;
    return has_one ? &function_.instructions[value.origin.position] : nullptr;
  }

  size_t result_number(const Value& value) const {
    const std::vector<Element>& results = instruction_of(value)->results;
    return std::ranges::find(results, value.register_number, &Element::register_number) -
           results.begin();
  }

  // ---- Seeing through copies. ----

  Source source_of(const Piece& piece, size_t position) {
    if (!piece.element->is_register()) return {{{.part = piece.part}}, piece.element};
    const int number = piece.element->register_number;
    Value value{number, flow_.before(number, position), piece.part};
    if (value.part.bits == bits_of(value)) value.part = {};
    return {{value}, nullptr, stops_.contains(number)};
  }

  /// Compilers put a constant a move or two away, so there is no need to look far.
  std::optional<uint64_t> constant_at(const Element* element, size_t position) {
    for (int moves = 0; moves < 16 && !element->is_decorated; ++moves) {
      if (!element->is_register()) return literal_bits(element->text);
      const Value value = source_of({element}, position).subject.value;
      const Instruction* move = instruction_of(value);
      if (move == nullptr || move->guard || move->operation() != "mov") break;
      const std::optional<Piece> piece = copied_piece(*move, result_number(value), {}, {});
      if (!piece || !piece->part.is_whole()) break;
      element = piece->element;
      position = value.origin.position;
    }
    return {};
  }

  ConstantFinder constants_at(size_t position) {
    return [this, position](const Element& element) { return constant_at(&element, position); };
  }

  std::optional<Source> copied_from(const Subject& subject) {
    const Value& value = subject.value;
    const Instruction* copy = instruction_of(value);
    if (copy == nullptr || (copy->guard && !subject.guard_holds)) return {};
    const size_t position = value.origin.position;
    const std::optional<Piece> piece =
        copied_piece(*copy, result_number(value), value.part, constants_at(position));
    if (!piece || piece->element->is_decorated) return {};
    return source_of(*piece, position);
  }

  /// Each step leads to a definition that dominates the last, so the walk ends.
  Source follow(Source source) {
    std::vector<Subject> passed;
    while (source.literal == nullptr && !source.is_stop) {
      if (const auto known = ends_.find(source.subject); known != ends_.end()) {
        source = known->second;
        break;
      }
      const std::optional<Source> next = copied_from(source.subject);
      if (!next) break;
      passed.push_back(source.subject);
      source = *next;
    }
    for (const Subject& subject : passed) ends_.emplace(subject, source);
    return source;
  }

  bool is_pair(const Value& value) {
    const Source source = follow({{value}});
    const Value& end = source.subject.value;
    const Instruction* last = instruction_of(end);
    if (last == nullptr || !end.part.is_whole() || bits_of(value) < 16) return false;
    const auto copies_half = [&](int half) {
      return copied_from({{end.register_number, end.origin, {16 * half, 16}}}).has_value();
    };
    return makes_pair(*last) || (last->operation() == "prmt" && copies_half(0) && copies_half(1));
  }

  // ---- Making nodes. ----

  void add_root(const Value& value) {
    result_.roots.push_back({node_of({{value}}), name_of(value)});
  }

  int add(Node node) {
    result_.nodes.push_back(std::move(node));
    return static_cast<int>(result_.nodes.size()) - 1;
  }

  /// A new node is only named here, and described when its turn comes.
  int node_of(const Source& start, std::optional<DType> read_as = {}) {
    const Source source = follow(start);
    const Value& value = source.subject.value;
    if (source.literal != nullptr) {
      return add({.text = show_literal(source.literal->text, value.part, read_as)});
    }
    const auto [found, is_new] = numbers_.emplace(source.subject, result_.nodes.size());
    if (!is_new) return found->second;
    if (!source.is_stop) pending_.emplace_back(found->second, source.subject);
    std::string name = name_of(value);
    if (source.subject.guard_holds) name += "'";
    if (const int count = ++name_counts_[name]; count > 1) name += fmt::format("#{}", count);
    return add({.name = std::move(name)});
  }

  int node_of(const Value& value) {
    return node_of({{value}, nullptr, stops_.contains(value.register_number)});
  }

  const Label& label_of(const Origin& merge) const {
    return *std::ranges::lower_bound(function_.labels, merge.position, {}, &Label::position);
  }

  /// A register that holds more than one thing is told apart by line, or by label.
  std::string name_of(const Value& value) const {
    const Register& named = function_.registers[value.register_number];
    std::string name = named.name;
    if (const Instruction* instruction = instruction_of(value)) {
      const bool is_alone = flow_.writers(value.register_number).size() == 1 && named.scope == 0;
      if (!is_alone) name += fmt::format("@{}", instruction->line);
    } else if (value.origin.kind == Origin::Kind::merge) {
      name += "@" + label_of(value.origin).name;
    } else if (!flow_.writers(value.register_number).empty()) {
      name += "@entry";
    }
    if (value.part.is_whole()) return name;
    if (const auto half = half_of(value.part, named.bits)) return name + (*half ? ".hi" : ".lo");
    return fmt::format("{}[{}]", name, bit_range(value.part));
  }

  // ---- Describing them. ----

  Node describe(const Subject& subject) {
    const Value& value = subject.value;
    if (value.origin.kind == Origin::Kind::merge) return describe_merge(value);
    const Instruction* instruction = instruction_of(value);
    if (instruction == nullptr) {
      const Role role = function_.registers[value.register_number].role;
      return {.text = role == Role::own_parameter ? "a parameter" : "undefined"};
    }
    Node node = instruction->guard && !subject.guard_holds ? describe_choice(value)
                                                           : describe_result(subject);
    node.line = instruction->line;
    return node;
  }

  Node describe_merge(const Value& value) {
    Node node{.text = "one of, by the path taken", .line = label_of(value.origin).line};
    for (const Arrival& arrival : flow_.arrivals(value.register_number, value.origin)) {
      const Value arriving{value.register_number, arrival.origin, value.part};
      const Instruction* instruction = instruction_of(arriving);
      std::string note = instruction ? fmt::format("from line {}", instruction->line) : "";
      if (arrival.is_carried) {
        node.text = "loop-carried";
        note = "previous trip";
      }
      node.operands.push_back({node_of(arriving), note});
    }
    return node;
  }

  Node describe_choice(const Value& value) {
    const size_t position = value.origin.position;
    const Element& guard = *instruction_of(value)->guard;
    const Value earlier{value.register_number, flow_.before(value.register_number, position),
                        value.part};
    return {
        .text = "predicated",
        .operands = {{node_of(source_of({&guard}, position)), guard.is_decorated ? "if not" : "if"},
                     {node_of(Source{{value, true}}), "then"},
                     {node_of(earlier), "else"}}};
  }

  std::string part_phrase(const Value& value) const {
    if (value.part.is_whole()) return "";
    if (const auto half = half_of(value.part, bits_of(value))) {
      return *half ? "high half of" : "low half of";
    }
    return fmt::format("bits {} of", bit_range(value.part));
  }

  Node describe_result(const Subject& subject) {
    const Value& value = subject.value;
    const Instruction& instruction = *instruction_of(value);
    const size_t position = value.origin.position;
    const size_t result = result_number(value);
    std::optional<std::vector<Piece>> pieces = pieces_read(instruction, result, value.part);
    Node node{.text = instruction.opcode};
    if (instruction.results.size() > 1)
      node.text = fmt::format("result {} of {}", result, node.text);
    if (!pieces && !pieces_read(instruction, result, {})->empty()) {
      const Subject whole{{value.register_number, value.origin}, subject.guard_holds};
      return {.text = part_phrase(value), .operands = {{node_of(Source{whole})}}};
    }
    if (!pieces) {  // a part of a load is as good a leaf as all of it
      node.text = part_phrase(value) + " " + node.text;
      pieces.emplace();
    }

    if (const auto distance = butterfly_distance(instruction, constants_at(position));
        distance && result == 0) {
      node.text = fmt::format("on lane XOR {}", *distance);
      pieces->resize(1);
    } else if (instruction.operation() == "mov" && makes_pair(instruction)) {
      node.text = "pack, low to high";
    } else if (value.part.is_whole()) {
      node.instruction = &instruction;
    }
    for (const Piece& piece : *pieces) node.operands.push_back(edge_to(piece, position));
    add_addresses(node, instruction, position);
    return node;
  }

  Edge edge_to(const Piece& piece, size_t position) {
    const Element& element = *piece.element;
    const Source source = source_of(piece, position);
    // Only a register's constant is bits. One that is written in the instruction is a number.
    if (!element.is_register()) return {node_of(source)};
    const int width = piece.part.is_whole() ? bits_of(source.subject.value) : piece.part.bits;
    return {node_of(source, float_type_of(function_.instructions[position], width)),
            element.is_decorated ? "as " + element.text : ""};
  }

  void add_addresses(Node& node, const Instruction& instruction, size_t position) {
    for (const Operand& operand : instruction.operands) {
      if (!operand.is_address) continue;
      std::string text;
      for (const Element& element : operand.elements) {
        text += (text.empty() ? "" : ", ") + element.text;
      }
      node.text += fmt::format(" [{}]", text);
      const Element& base = operand.elements[0];
      if (operand.elements.size() != 1 || !base.is_register() || node.address) continue;
      const std::string& name = function_.registers[base.register_number].name;
      if (!text.starts_with(name)) continue;
      node.address = {node_of(source_of({&base}, position)), text.substr(name.size())};
    }
  }

  const Function& function_;
  Flow& flow_;
  const std::set<int>& stops_;
  Expression result_;
  std::map<Subject, Source> ends_;
  std::map<Subject, int> numbers_;
  std::map<std::string, int> name_counts_;
  std::deque<std::pair<int, Subject>> pending_;
};

}  // namespace

Expression trace(const Function& function, Flow& flow, const std::vector<Value>& values,
                 const std::set<int>& stops) {
  return Tracer(function, flow, stops).trace(values);
}

}  // namespace ingot::ptx
