// The text of indices, accesses and graphs, for people to read in dumps and messages.
#include <array>

#include "ir/error.h"
#include "ir/graph.h"

namespace ingot {
namespace {

std::string atom_text(const Atom& atom) {
  if (atom.kind == Atom::Kind::variable) {
    constexpr std::array prefixes{"s", "t", "i", "x", "v", "lane"};
    return fmt::format("{}{}", prefixes.at(static_cast<size_t>(atom.variable.kind)),
                       atom.variable.id);
  }
  const std::string left = to_string(atom.left);
  const std::string right = to_string(atom.right);
  const std::string dividend = atom.left.as_variable() ? left : "(" + left + ")";
  switch (atom.kind) {
    case Atom::Kind::divide: return fmt::format("({}/{})", dividend, right);
    case Atom::Kind::modulo: return fmt::format("({}%{})", dividend, right);
    case Atom::Kind::product: return fmt::format("{}*{}", left, right);
    case Atom::Kind::quotient:
      return fmt::format("({}/{})", dividend, atom.right.as_variable() ? right : "(" + right + ")");
    case Atom::Kind::min: return fmt::format("min({}, {})", left, right);
    default: return fmt::format("max({}, {})", left, right);
  }
}

std::string indented(const std::string& text) {
  std::string result;
  for (const char c : text) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += c;
  }
  return result;
}

std::string text_of(const node::Input& input) { return fmt::format("input {}", input.port); }
std::string text_of(const node::Iota& iota) { return "iota " + to_string(iota.value); }
std::string text_of(const node::View& view) {
  return (view.keep ? "keep " : "view ") + to_string(view.access);
}
std::string text_of(const node::Map& map) { return std::string(info(map.op).name); }
std::string text_of(const node::Concat& concat) { return fmt::format("concat {}", concat.axis); }
std::string text_of(const node::Gather& gather) { return "gather " + to_string(gather.access); }
std::string text_of(const node::Check& check) { return fmt::format("check ({})", check.failure); }
std::string text_of(const node::Result& result) { return fmt::format("result {}", result.carried); }

std::string text_of(const node::Define& define) {
  const Variable& symbol = define.symbol;
  return fmt::format("define s{} in {}..{}", symbol.id, symbol.low, symbol.high);
}

std::string text_of(const node::Constant& constant) {
  const std::optional<Scalar> splat = constant.value.as_splat();
  return splat ? "constant " + to_string(*splat) : "constant";
}

std::string text_of(const node::Dequantize& dequantize) {
  return fmt::format("dequantize{} in blocks of {}",
                     dequantize.bits > 0 ? fmt::format(" {} bits", dequantize.bits) : "",
                     to_string(to_shape(dequantize.blocks)));
}

std::string text_of(const node::Quantize& quantize) {
  return fmt::format("quantize in blocks of {}{}", to_string(to_shape(quantize.blocks)),
                     quantize.ties_away ? ", ties away from zero" : "");
}

std::string text_of(const node::Reduce& reduce) {
  constexpr std::array results{"", " first position", " last position"};
  return fmt::format("reduce {}{} over {} of {}", info(reduce.op).name,
                     results.at(static_cast<size_t>(reduce.result)), to_string(reduce.extents),
                     to_string(reduce.access));
}

const char* text_of(Precision precision) {
  return std::array{"", " in tf32", " in f16", " in bf16", " in int8"}.at(
      static_cast<size_t>(precision));
}

std::string text_of(const node::Contract& contract) {
  return fmt::format("contract{} over {} of {} * {}", text_of(contract.precision),
                     to_string(contract.extents), to_string(contract.left),
                     to_string(contract.right));
}

std::string text_of(const node::Attention& attention) {
  std::string text =
      fmt::format("attention{}{} over {} of", text_of(attention.precision),
                  attention.zeroes_nan ? " without NaN" : "", to_string(attention.extents));
  for (const Access& access : attention.accesses) text += " " + to_string(access);
  return fmt::format("{} {{\n{}}}", text, indented(to_string(*attention.score_mod)));
}

std::string text_of(const node::Scatter& scatter) {
  return fmt::format("scatter {} to {}", scatter.combine ? info(*scatter.combine).name : "replace",
                     to_string(Access{scatter.access.coordinates, scatter.access.guards, {}}));
}

std::string text_of(const node::Scan& scan) {
  return fmt::format("scan {} along {}", info(scan.op).name, scan.axis);
}

std::string text_of(const node::Sort& sort) {
  return fmt::format("sort {} along {}", sort.descending ? "down" : "up", sort.axis);
}

std::string text_of(const node::Loop& loop) {
  return fmt::format("loop t{} < {}{}, carrying {} {{\n{}}}", loop.depth, to_string(loop.trips),
                     loop.conditional ? " while true" : "", loop.carried,
                     indented(to_string(*loop.body)));
}

}  // namespace

std::string to_string(const Index& index) {
  std::string text;
  const auto sign = [&](int64_t value) {
    if (!text.empty()) text += value < 0 ? " - " : " + ";
    if (text.empty() && value < 0) text += "-";
  };
  for (const auto& [coefficient, atom] : index.terms()) {
    sign(coefficient);
    if (std::abs(coefficient) != 1) text += fmt::format("{}*", std::abs(coefficient));
    text += atom_text(*atom);
  }
  if (text.empty()) return std::to_string(index.constant());
  if (index.constant() != 0) {
    sign(index.constant());
    text += std::to_string(std::abs(index.constant()));
  }
  return text;
}

std::string to_string(const Indices& indices) {
  std::string text;
  for (const Index& index : indices) text += (text.empty() ? "" : ", ") + to_string(index);
  return "[" + text + "]";
}

std::string to_string(const Access& access) {
  if (access.guards.empty()) return to_string(access.coordinates);
  return fmt::format("{} if {} >= 0 else {}", to_string(access.coordinates),
                     to_string(access.guards), to_string(access.fill));
}

std::string describe(const NodeKind& kind) {
  return std::visit([](const auto& settings) { return text_of(settings); }, kind);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    text += fmt::format("%{}: {}{} = ", id.number, to_string(node.dtype), to_string(node.shape));
    text += describe(node.kind);
    for (const NodeId operand : node.operands) text += fmt::format(" %{}", operand.number);
    text += node.source.empty() ? "\n" : fmt::format("  ; {}\n", node.source);
  }
  for (const Port& port : graph.outputs) {
    text += fmt::format("output '{}' = %{}\n", port.name, port.node.number);
  }
  for (const State& state : graph.states) {
    text += fmt::format("state: input {} is the last output {}\n", state.input, state.output);
  }
  return text;
}

}  // namespace ingot
