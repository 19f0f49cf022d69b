#include "passes/quantize/ports.h"

#include <algorithm>
#include <cmath>

#include "ir/evaluate.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/walk.h"

namespace ingot {
namespace {

using Operand = node::Dequantize::Operand;

/// Through views, and conversions that change nothing.
Read origin_of(const Graph& graph, NodeId id) {
  return trace(graph, {id, axes(graph[id].shape)}, [&](NodeId behind) {
    const Node& node = graph[behind];
    return is_map(node, Op::convert) && graph[node.operands[0]].dtype == node.dtype;
  });
}

std::optional<double> number_in(const Graph& graph, NodeId id) {
  const std::optional<Scalar> splat = as_splat(graph, origin_of(graph, id).node);
  return splat ? std::optional(splat->as_double()) : std::nullopt;
}

/// That of a `Quantize` or a `Dequantize` whose integers have `dtype`, if there is just one.
std::optional<PortEncoding> encoding_of(const Graph& graph, const Node& node, DType dtype) {
  if (!is_integer(dtype) || is_storage_only(dtype) || bits(dtype) > 16 ||
      node.operands.size() > Operand::minima) {
    return {};
  }
  const std::optional<double> scale = number_in(graph, node.operands[Operand::scales]);
  const std::optional<double> zero_point =
      node.operands.size() > Operand::zero_points ? number_in(graph, node.operands.back()) : 0;
  if (!(scale > 0) || !std::isfinite(*scale) || !zero_point ||
      !Range{*zero_point, *zero_point}.fits(dtype) || *zero_point != std::floor(*zero_point)) {
    return {};
  }
  return PortEncoding{dtype, static_cast<float>(*scale), static_cast<int>(*zero_point)};
}

/// Zero is exact in it.
std::optional<PortEncoding> encoding_of(const std::map<std::string, Range>& ranges,
                                        const std::string& name) {
  const auto found = ranges.find(name);
  if (found == ranges.end()) return {};
  const double low = std::min(found->second.low, 0.0);
  const auto scale = static_cast<float>((std::max(found->second.high, 0.0) - low) / 255);
  if (!std::isnormal(scale)) return {};
  return PortEncoding{DType::i8, scale, static_cast<int>(std::round(-low / scale)) - 128};
}

struct QuantizedRead {
  Read read;
  PortEncoding encoding;
};

/// What a `Quantize` rounds, less the constant factor that a calibrated layer puts before it.
std::optional<QuantizedRead> read_by(const Graph& graph, const Node& node) {
  if (!node.is<node::Quantize>()) return {};
  std::optional<PortEncoding> encoding = encoding_of(graph, node, node.dtype);
  if (!encoding) return {};
  NodeId values = node.operands[Operand::values];
  if (encoding->scale == 1 && is_map(graph[values], Op::multiply)) {
    encoding->scale =
        static_cast<float>(1 / number_in(graph, graph[values].operands[1]).value_or(0));
    if (!std::isnormal(encoding->scale) || encoding->scale < 0) return {};
    values = graph[values].operands[0];
  }
  return QuantizedRead{origin_of(graph, values), *encoding};
}

template <class Kind>
NodeId add_conversion(Graph& graph, NodeId values, const PortEncoding& encoding, DType result) {
  const Shape shape = graph[values].shape;
  const Shape single(shape.size(), 1);
  const NodeId scale = graph.splat(Scalar::of(DType::f32, encoding.scale), single);
  const NodeId zero_point = graph.splat(Scalar::of(encoding.dtype, encoding.zero_point), single);
  return graph.add(
      {Kind{Dims(shape.size(), 1)}, {values, scale, zero_point}, result, shape, graph.source});
}

template <class Kind>
Tensor converted(const Tensor& values, const PortEncoding& encoding, DType result) {
  Graph graph;
  graph.output("result", add_conversion<Kind>(graph, graph.constant(values), encoding, result));
  return evaluate(graph, {})[0];
}

void change_outputs(IntegerPorts& ports, const std::map<std::string, Range>& ranges) {
  Graph& graph = ports.graph;
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    auto& [name, id] = graph.outputs[i];
    if (graph[id].dtype != DType::f32 || std::ranges::count(graph.states, i, &State::output) > 0)
      continue;
    graph.source = graph[id].source.empty() ? name : graph[id].source;
    const Read origin = origin_of(graph, id);
    const Node last = graph[origin.node];
    std::optional<PortEncoding> encoding;
    if (last.is<node::Dequantize>())
      encoding = encoding_of(graph, last, graph[last.operands[0]].dtype);
    if (encoding) {
      id = graph.view(last.operands[0], graph[id].shape, {origin.coordinates});
    } else {
      encoding = encoding_of(ranges, name);
      if (encoding) id = add_conversion<node::Quantize>(graph, id, *encoding, encoding->dtype);
    }
    ports.encodings[name] = encoding;
  }
  graph.source.clear();
}

}  // namespace

Tensor PortEncoding::quantize(const Tensor& floats) const {
  return converted<node::Quantize>(floats, *this, dtype);
}

Tensor PortEncoding::dequantize(const Tensor& integers) const {
  return converted<node::Dequantize>(integers, *this, DType::f32);
}

bool is_callers_input(const Graph& graph, NodeId id) {
  const auto* input = graph[origin_of(graph, id).node].as<node::Input>();
  return input && std::ranges::count(graph.states, input->port, &State::input) == 0;
}

IntegerPorts use_integer_ports(const Graph& graph, const std::map<std::string, Range>& ranges) {
  // Where an input is quantized in several ways, none of them is sure to serve the others.
  std::map<NodeId, std::vector<PortEncoding>> given;
  for (const NodeId id : graph.ids()) {
    if (const auto found = read_by(graph, graph[id]))
      given[found->read.node].push_back(found->encoding);
  }
  IntegerPorts ports;
  std::map<NodeId, std::pair<NodeId, PortEncoding>> integers;  // by input of the old graph
  ports.graph = rewrite(graph, [&](Graph& result, Node node, NodeId old_id) {
    if (const auto found = read_by(graph, graph[old_id]);
        found && integers.contains(found->read.node)) {
      const auto& [input, encoding] = integers[found->read.node];
      if (encoding == found->encoding)
        return result.view(input, node.shape, {found->read.coordinates});
    }
    if (!node.is<node::Input>() || node.dtype != DType::f32 || !is_callers_input(graph, old_id))
      return result.add(std::move(node));
    const std::string& name = graph.inputs[node.as<node::Input>()->port].name;
    const std::vector<PortEncoding>& ways = given[old_id];
    const bool has_one = !ways.empty() && std::ranges::count(ways, ways[0]) == std::ssize(ways);
    const auto encoding = ports.encodings[name] = has_one ? ways[0] : encoding_of(ranges, name);
    if (!encoding) return result.add(std::move(node));
    node.dtype = encoding->dtype;
    const NodeId input = result.add(std::move(node));
    integers[old_id] = {input, *encoding};
    return add_conversion<node::Dequantize>(result, input, *encoding, DType::f32);
  });
  // The port is the new input, and not the floats that its readers were given.
  for (Port& port : ports.graph.inputs) {
    const Node& node = ports.graph[port.node];
    if (node.is<node::Dequantize>()) port.node = node.operands[Operand::values];
  }
  change_outputs(ports, ranges);
  return ports;
}

}  // namespace ingot
