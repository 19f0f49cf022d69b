#include "aot/tools/calibrate/probes.h"

#include <algorithm>
#include <cmath>

#include "aot/tools/verify/runner.h"
#include "ir/constants.h"
#include "ir/error.h"
#include "passes/graph/fold.h"
#include "passes/graph/magnitudes.h"
#include "passes/graph/rewrite.h"
#include "passes/quantize/stored_results.h"

namespace ingot {
namespace {

/// Whether a GPU may store the node's operands as narrowly as the node itself: they are only added
/// or pooled into it, or their constant factor moves past the product.
bool passes_narrowness(const Graph& graph, const Node& node) {
  if (const auto* reduce = node.as<node::Reduce>()) return reduce->op == Op::max;
  const auto is_moderate = [&](NodeId id) {
    const std::optional<Scalar> factor = as_splat(graph, id);
    return factor && factor->as_double() >= 0x1p-5;
  };
  return is_map(node, Op::add) || is_map(node, Op::max) ||
         (is_map(node, Op::multiply) && std::ranges::any_of(node.operands, is_moderate));
}

class Prober {
 public:
  explicit Prober(Graph& graph)
      : original_(graph), graph_(graph), stored_(find_stored_sizes(graph)) {}

  Probes run() && {
    std::map<std::pair<NodeId, int>, size_t> known;
    std::vector<Layer> layers = find_layers(original_);
    std::ranges::move(find_stored_results(original_, layers), std::back_inserter(layers));
    for (Layer& layer : layers) {
      const auto [entry, is_new] =
          known.try_emplace({layer.input, layer.channel_axis}, probes_.inputs.size());
      if (is_new) probes_.inputs.push_back({{}, add_output(layer.input), peak_of(layer.input)});
      probes_.inputs[entry->second].layers.push_back(std::move(layer));
    }
    for (const NodeId id : original_.ids()) {
      const Node& node = original_[id];
      if (!node.is<node::Contract>() || node.dtype != DType::f32 || stored_[id.number]) continue;
      for (const NodeId operand : node.operands) {
        if (!stored_[operand.number]) {
          add_operand(operand, farthest, probes_.operands[node.source]);
        } else if (const double peak = magnitudes_.peak(operand); std::isfinite(peak)) {
          double& most = probes_.operands[node.source].constant_peak;
          most = std::max(most, peak);
        }
      }
    }
    return std::move(probes_);
  }

 private:
  /// From a ReLU, through a sum, to its terms.
  static constexpr int farthest = 2;

  size_t add_output(NodeId id) {
    id = add_padding_for_output(graph_, graph_.convert(id, DType::f32));
    graph_.output(fmt::format("probe {}", graph_.outputs.size()), id);
    return graph_.outputs.size() - 1;
  }

  size_t peak_of(NodeId id) {
    const auto [entry, is_new] = peaks_.try_emplace(id);
    if (!is_new) return entry->second;
    const Shape& shape = original_[id].shape;
    graph_.source = original_[id].source;
    const NodeId sizes = graph_.map(Op::abs, {graph_.convert(id, DType::f32)});
    return entry->second = add_output(graph_.reduce(sizes, {}, {Op::max, {axes(shape)}, shape}));
  }

  void add_operand(NodeId id, int steps, Probes::Operands& operands) {
    while (original_[id].is<node::View>()) id = original_[id].operands[0];
    const Node& node = original_[id];
    if (stored_[id.number] || !is_float(node.dtype) || is_storage_only(node.dtype)) return;
    operands.peaks.insert(peak_of(id));
    if (steps == 0 || !passes_narrowness(original_, node)) return;
    for (const NodeId operand : node.operands) add_operand(operand, steps - 1, operands);
  }

  const Graph original_;
  Graph& graph_;
  std::vector<std::optional<double>> stored_;
  Magnitudes magnitudes_{original_};
  std::map<NodeId, size_t> peaks_;
  Probes probes_;
};

}  // namespace

Probes add_probes(Graph& graph) { return Prober(graph).run(); }

}  // namespace ingot
