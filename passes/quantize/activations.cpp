#include "passes/quantize/activations.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ir/constants.h"
#include "passes/graph/ranges.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

constexpr float largest_weight = 127;

struct RoundedWeights {
  Tensor values;  // i8
  Tensor scales;  // these two have one element for each column
  Tensor corrections;
};

/// For each weight, the share of the results in which it meets the input and not its padding.
Tensor coverage_of(const Node& product, const Layer& layer) {
  const auto largest = [](const Variable& v) {
    return v.kind == Variable::Kind::symbol ? std::optional<Index>(v.high) : std::nullopt;
  };
  const Access padding = Access{{}, layer.access.guards, {DType::f32, 0}}.substitute(largest);
  const Dims domain = bounds(domain_of(product));
  Shape taps(domain.size(), 1);
  Shape positions;
  Indices point(domain.size());
  for (int i = 0; i < std::ssize(domain); ++i) {
    if (!padding.uses({Variable::Kind::axis, i})) continue;
    const bool is_tap = layer.weight_shape[i] > 1;
    point[i] = axis(is_tap ? i : static_cast<int>(domain.size() + positions.size()), domain[i]);
    (is_tap ? taps[i] : positions.emplace_back()) = domain[i];
  }
  Graph graph;
  const double share = 1 / static_cast<double>(element_count(positions));
  const NodeId each = graph.splat(Scalar::of(DType::f32, share), {});
  const NodeId shares = graph.reduce(each, taps, {Op::add, padding.at(point), positions});
  return value_of(graph, graph.view(shares, to_shape(layer.weight_shape), {axes(taps)})).dense();
}

/// Rounds to the nearest, and then as few as possible the other way, so that the errors of each
/// channel's taps cancel. Neighbouring inputs are much alike, so those errors would add up.
void round_by_filter(std::span<const float> weights, std::span<const int32_t> channels,
                     std::span<int8_t> wholes) {
  const auto error = [&](size_t k) { return weights[k] - static_cast<float>(wholes[k]); };
  for (size_t k = 0; k < weights.size(); ++k)
    wholes[k] = static_cast<int8_t>(std::nearbyint(weights[k]));
  std::vector<size_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t k) { return std::pair(channels[k], k); });
  for (auto first = order.begin(), end = first; first != order.end(); first = end) {
    float total = 0;
    for (; end != order.end() && channels[*end] == channels[*first]; ++end) total += error(*end);
    const auto flips = static_cast<int>(std::nearbyint(std::abs(total)));
    const int sign = total > 0 ? 1 : -1;
    if (flips == 0) continue;
    std::ranges::sort(first, end, {}, [&](size_t k) { return std::pair(-total * error(k), k); });
    for (const size_t k : std::span(first, flips))
      wholes[k] = static_cast<int8_t>(std::clamp(wholes[k] + sign, -127, 127));
  }
}

/// Rounds the weights times their channels' steps.
RoundedWeights round_weights(const Graph& graph, const Layer& layer, const InputRanges* ranges) {
  const LayerWeights given(graph, layer);
  Dims by_column = layer.weight_shape;
  std::fill(by_column.begin() + graph[layer.node].rank(), by_column.end(), 1);
  TensorBuffer values(DType::i8, layer.weight_shape);
  TensorBuffer scales(DType::f32, by_column);
  TensorBuffer corrections(DType::f32, by_column);
  const Tensor coverage = ranges ? coverage_of(graph[layer.node], layer) : Tensor{};
  std::vector<float> scaled(layer.depth);
  for (int64_t column = 0; column < layer.columns; ++column) {
    const int64_t first = column * layer.depth;
    const auto weights = elements_of<float>(given.values).subspan(first, layer.depth);
    const auto channels = elements_of<int32_t>(given.channels).subspan(first, layer.depth);
    float peak = 0;
    for (int64_t k = 0; k < layer.depth; ++k) {
      scaled[k] = ranges ? weights[k] * ranges->steps[channels[k]] : weights[k];
      peak = std::max(peak, std::abs(scaled[k]));
    }
    const float scale = std::max(peak / largest_weight, std::numeric_limits<float>::min());
    for (float& weight : scaled) weight /= scale;
    const std::span<int8_t> wholes = values.as<int8_t>().subspan(first, layer.depth);
    round_by_filter(scaled, channels, wholes);
    double correction = 0;
    for (int64_t k = 0; ranges && k < layer.depth; ++k) {
      const double mean = ranges->means[channels[k]] / ranges->steps[channels[k]];
      correction += (scaled[k] - static_cast<float>(wholes[k])) * mean * scale *
                    elements_of<float>(coverage)[first + k];
    }
    scales.as<float>()[column] = scale;
    corrections.as<float>()[column] = static_cast<float>(correction);
  }
  return {values.tensor(), scales.tensor(), corrections.tensor()};
}

class LayerQuantizer {
 public:
  LayerQuantizer(const Graph& original, const std::vector<IntegerLayer>& layers,
                 const IntegerOptions& options)
      : original_(original),
        layers_(layers),
        options_(options),
        stored_(find_stored_sizes(original)),
        replaced_(original.size()) {
    for (size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = layers[i].layer;
      (layer.only_stores() ? stores_[layer.input] : positions_[layer.node]) = i;
    }
  }

  NodeId operator()(Graph& graph, Node node, NodeId old_id) {
    graph_ = &graph;
    if (options_.adds_switches && !switches_) {
      const int port = static_cast<int>(original_.inputs.size());
      switches_ = graph.add({node::Input{port}, {}, DType::boolean, {std::ssize(layers_)}});
    }
    NodeId& id = replaced_[old_id.number];
    if (const auto found = positions_.find(old_id); found != positions_.end()) {
      id = add_layer(layers_[found->second], node);
      if (switches_) id = switched(found->second, id, graph.add(std::move(node)));
    } else {
      merge_bias(node, old_id);
      id = graph.add(std::move(node));
    }
    if (const auto found = stores_.find(old_id); found != stores_.end()) {
      const NodeId rounded = add_store(layers_[found->second]);
      id = switches_ ? switched(found->second, rounded, id) : rounded;
    }
    return id;
  }

 private:
  const Node& operator[](NodeId id) const { return (*graph_)[id]; }

  NodeId switched(size_t position, NodeId integers, NodeId floats) {
    const NodeId is_on =
        graph_->view(switches_, Shape((*this)[floats].shape), {{static_cast<int64_t>(position)}});
    return graph_->map(Op::select, {is_on, integers, floats});
  }

  NodeId splat(DType dtype, double value, const Shape& shape) {
    return graph_->splat(Scalar::of(dtype, value), shape);
  }

  /// Rounds `units` to bytes, and gives them back times `scales`.
  NodeId through_bytes(NodeId units, int zero_point, NodeId scales) {
    const Shape shape = (*this)[units].shape;
    const Shape single(shape.size(), 1);
    const Dims blocks(shape.size(), 1);
    const DType bytes = options_.bytes;
    const NodeId zero = splat(bytes, zero_point - (is_signed(bytes) ? 128 : 0), single);
    const NodeId one = splat(DType::f32, 1, single);
    const NodeId values = graph_->add({node::Quantize{blocks}, {units, one, zero}, bytes, shape});
    return graph_->add(
        {node::Dequantize{blocks}, {values, scales ? scales : one, zero}, DType::f32, shape});
  }

  NodeId times(NodeId x, const Layer& layer, const std::vector<double>& by_channel) {
    const Shape shape = (*this)[x].shape;
    const bool are_alike = std::ranges::count(by_channel, by_channel[0]) == layer.channels;
    const NodeId factors =
        are_alike
            ? splat(DType::f32, by_channel[0], shape)
            : graph_->view(graph_->constant(Tensor::of(DType::f32, {layer.channels}, by_channel)),
                           shape, {{axes(shape)[layer.channel_axis]}});
    return graph_->map(Op::multiply, {x, factors});
  }

  /// In units of the steps.
  NodeId calibrated_input(const Layer& layer, const InputRanges& ranges) {
    NodeId& input = inputs_[{layer.input, &ranges}];
    if (input) return input;
    std::vector<double> inverses;
    for (const float step : ranges.steps) inverses.push_back(1.0 / step);
    const NodeId x = graph_->convert(replaced_[layer.input.number], DType::f32);
    return input = through_bytes(times(x, layer, inverses), ranges.zero_point, {});
  }

  NodeId add_store(const IntegerLayer& how) {
    const auto& [layer, ranges] = how;
    const NodeId rounded = times(calibrated_input(layer, *ranges), layer,
                                 {ranges->steps.begin(), ranges->steps.end()});
    return graph_->convert(rounded, original_[layer.input].dtype);
  }

  NodeId scaled_input(const Layer& layer) {
    const NodeId x = graph_->convert(replaced_[layer.input.number], DType::f32);
    const Shape shape = (*this)[x].shape;
    Shape distinct = shape;
    node::Reduce largest{Op::max, {axes(shape)}};
    for (size_t i = 0; i < shape.size(); ++i) {
      const Index& at = layer.access.coordinates[i];
      const bool is_padded = !Access::padded({at}, {shape[i]}, {}).guards.empty();
      if (!is_padded && !is_reduced(original_[layer.node], at)) continue;
      distinct[i] = 1;
      largest.access.coordinates[i] =
          axis(static_cast<int>(shape.size() + largest.extents.size()), shape[i]);
      largest.extents.push_back(shape[i]);
    }
    const bool is_unsigned = is_never_negative(original_, layer.input);
    const NodeId levels = splat(DType::f32, is_unsigned ? 255 : 127, distinct);
    const NodeId peaks = graph_->map(
        Op::max, {graph_->reduce(graph_->map(Op::abs, {x}), distinct, std::move(largest)),
                  splat(DType::f32, 0x1p-100, distinct)});
    const NodeId inverses =
        graph_->view(graph_->map(Op::divide, {levels, peaks}), shape, {axes(distinct)});
    return through_bytes(graph_->map(Op::multiply, {x, inverses}), is_unsigned ? 0 : 128,
                         graph_->map(Op::divide, {peaks, levels}));
  }

  NodeId add_layer(const IntegerLayer& how, const Node& product) {
    const auto& [layer, ranges] = how;
    const NodeId input = ranges ? calibrated_input(layer, *ranges) : scaled_input(layer);
    const auto [values, scales, corrections] = round_weights(original_, layer, ranges);
    const Shape shape = to_shape(layer.weight_shape);
    const NodeId weights = graph_->add({node::Dequantize{Dims(shape.size(), 1)},
                                        {graph_->constant(values), graph_->constant(scales)},
                                        DType::f32,
                                        shape});
    node::Contract sum{layer.access, {axes(shape)}, reduced_extents(product)};
    sum.left.fill = {DType::f32, 0};
    const NodeId sums = graph_->contract(input, weights, DType::f32, product.shape, sum);
    if (!ranges) return sums;
    const NodeId bias = graph_->view(graph_->constant(corrections), product.shape,
                                     {axes(to_shape(corrections.shape))});
    return graph_->map(Op::add, {sums, bias});
  }

  /// (sums + correction) + bias becomes sums + (correction + bias), whose second term is folded.
  void merge_bias(Node& node, NodeId old_id) {
    const NodeIds& operands = original_[old_id].operands;
    if (switches_ || !is_map(node, Op::add) || !positions_.contains(operands[0]) ||
        !stored_[operands[1].number] || !is_map((*this)[node.operands[0]], Op::add)) {
      return;
    }
    const NodeIds parts = (*this)[node.operands[0]].operands;
    node.operands = {parts[0], graph_->map(Op::add, {parts[1], node.operands[1]})};
  }

  const Graph& original_;
  const std::vector<IntegerLayer>& layers_;
  IntegerOptions options_;
  std::vector<std::optional<double>> stored_;
  NodeIds replaced_;
  std::map<NodeId, size_t> positions_;  // in `layers_`
  std::map<NodeId, size_t> stores_;     // the same, by the tensor
  std::map<std::pair<NodeId, const InputRanges*>, NodeId> inputs_;
  NodeId switches_;
  Graph* graph_ = nullptr;
};

}  // namespace

Graph quantize_layers(const Graph& graph, const std::vector<IntegerLayer>& layers,
                      const IntegerOptions& options) {
  Graph result = rewrite(graph, LayerQuantizer(graph, layers, options));
  // They are the first node.
  if (options.adds_switches) result.inputs.push_back({"integer layers", {0}});
  return result;
}

}  // namespace ingot
