#include "passes/memory/layouts.h"

#include <algorithm>
#include <map>

#include "passes/graph/contraction.h"
#include "passes/graph/domain.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/memory/halos.h"

namespace ingot {
namespace {

/// The last of `coordinates` that moves by one with an axis of their domain; -1 if none does.
int carrier_of(const Indices& coordinates, int axis) {
  for (int i = static_cast<int>(coordinates.size()); axis >= 0 && i-- > 0;) {
    if (std::abs(step_along(coordinates[i], axis)) == 1) return i;
  }
  return -1;
}

class Chooser {
 public:
  Chooser(const Graph& graph, const LayoutRules& rules)
      : graph_(graph), rules_(rules), users_(users_of(graph)), layouts_(graph.size()) {}

  std::vector<Layout> run(const std::vector<Group>& groups) {
    for (const NodeId id : graph_.ids()) {
      const Node& node = graph_[id];
      layouts_[id.number] = Layout::dense(node.dtype, node.shape);
      if (const auto* constant = node.as<node::Constant>()) {
        const Shape extents = to_shape(without_broadcasts(constant->value).shape);
        layouts_[id.number] = Layout::dense(node.dtype, extents, wanted_axis(id));
      }
      if (node.is<node::Dequantize>() && rules_.weights_by_column)
        layouts_[id.number] = Layout::dense(node.dtype, node.shape, 0);
    }
    find_wishes_of_outputs(groups);
    for (const Group& group : groups) {
      const Node& root = graph_[group.root];
      if (root.is<node::Loop>() || root.is<node::Scatter>()) continue;
      Layout layout = Layout::dense(stored_dtype(group.root), root.shape, innermost_axis(group));
      if (rules_.halos) {
        join_channel_groups(group, layout);
        add_halo(group.root, layout);
      }
      layouts_[group.root.number] = std::move(layout);
      turn_constants(group);
    }
    narrow_passing_tensors(groups);
    return std::move(layouts_);
  }

 private:
  int innermost_axis(const Group& group) const {
    const Node& root = graph_[group.root];
    if (root.is<node::Scan>() || root.is<node::Sort>()) return -1;
    if (!group.reductions.empty() && multiplies(graph_[group.reductions[0].node])) {
      const Contraction contraction(graph_, graph_[group.reductions[0].node]);
      return carrier_of(group.place, contraction.channel_axis());
    }
    if (const auto wish = wishes_.find(group.root); wish != wishes_.end()) return wish->second;
    // A transposing store costs once an element, but a contraction reads each many times.
    const int wanted = wanted_axis(group.root);
    return wanted >= 0 ? wanted : inherited_axis(group);
  }

  /// A grouped convolution has two channel axes. They lie together, as they do for its readers.
  void join_channel_groups(const Group& group, Layout& layout) const {
    if (group.reductions.empty() || !graph_[group.reductions[0].node].is<node::Contract>()) return;
    const Contraction c(graph_, graph_[group.reductions[0].node]);
    if (c.batch.empty() || c.n.empty() || !is_packable(graph_, c.columns)) return;
    const int groups = carrier_of(group.place, c.batch.back());
    if (groups < 0 || groups == layout.order.back()) return;
    std::erase(layout.order, groups);
    layout.order.insert(layout.order.end() - 1, groups);
  }

  /// An output is row-major, so a transpose comes somewhere before it: best while the data is
  /// small.
  void find_wishes_of_outputs(const std::vector<Group>& groups) {
    for (const Group& group : groups) {
      if (!is_output(graph_, group.root) || !group.reductions.empty()) continue;
      for (const Element& read : group.reads) {
        const int wish = carrier_of(read.coordinates, static_cast<int>(group.domain.size()) - 1);
        if (wish >= 0 && 2 * element_count(graph_[read.node].shape) <= element_count(group.domain))
          wishes_[read.node] = wish;
      }
    }
  }

  /// Makes a constant that is read once a result contiguous along the same axis as the result.
  void turn_constants(const Group& group) {
    const Index written = layouts_[group.root.number].offset(group.place);
    for (const Element& read : group.reads) {
      if (read.within || !graph_[read.node].is<node::Constant>() ||
          users_[read.node.number].size() > 1)
        continue;
      Layout& layout = layouts_[read.node.number];
      for (int i = 0; i < std::ssize(group.domain); ++i) {
        const int carrier = carrier_of(read.coordinates, i);
        if (step_along(written, i) == 1 && carrier >= 0)
          layout = Layout::dense(layout.dtype, layout.extents, carrier);
      }
    }
  }

  /// The axis along which the group's largest operand is contiguous.
  int inherited_axis(const Group& group) const {
    int best = -1;
    int64_t best_size = 0;
    const bool gathers = std::ranges::any_of(
        group.members, [&](NodeId id) { return graph_[id].is<node::Gather>(); });
    for (const Element& read : group.reads) {
      const Node& operand = graph_[read.node];
      const Layout& layout = layouts_[read.node.number];
      const int64_t size = element_count(layout.extents);
      // Tokens say nothing of how their embeddings should lie.
      const bool is_index = gathers && is_integer(operand.dtype) &&
                            is_float(graph_[group.root].dtype) &&
                            operand.rank() < graph_[group.root].rank();
      if (operand.is<node::Constant>() || size <= best_size || is_index) continue;
      const Index offset =
          layout.offset(group.members.empty() ? axes(operand.shape) : read.coordinates);
      for (int i = 0; i < std::ssize(group.domain); ++i) {
        if (step_along(offset, i) != 1) continue;
        best = i;
        best_size = size;
      }
    }
    return best;
  }

  /// The axis that the first contraction to read a tensor would run along.
  int wanted_axis(NodeId id) const {
    for (const NodeId user : users_[id.number]) {
      const auto* attention = graph_[user].as<node::Attention>();
      if (attention && graph_[user].operands[0] == id)
        return carrier_of(attention->accesses[0].coordinates, graph_[user].rank() + 1);
      if (attention && rules_.modifiers_by_query && graph_[id].is<node::Constant>())
        return query_axis_of(graph_[user], id);
      if (!graph_[user].is<node::Contract>()) continue;
      const Contraction contraction(graph_, graph_[user]);
      const bool is_rows = contraction.rows.node == id;
      const Indices& coordinates =
          (is_rows ? contraction.rows : contraction.columns).access.coordinates;
      if (contraction.is_depthwise()) {
        return carrier_of(coordinates,
                          is_rows ? contraction.batch.back() : contraction.channel_axis());
      }
      // A single filter is not packed, and is read in step with the window that it slides over.
      const bool is_filter = rules_.halos && contraction.n.empty() && contraction.k.size() > 1 &&
                             graph_[id].is<node::Constant>();
      if (!(is_rows || is_filter) || contraction.k.empty()) continue;
      const auto extent = [&](int k) { return contraction.domain[k].high(); };
      const int longest = std::ranges::max(contraction.k, {}, extent);
      if (extent(longest) < rules_.least_transposed_depth) continue;
      return carrier_of(coordinates, longest);
    }
    return -1;
  }

  /// The axis of a modifier along which neighbouring queries of one head fill vectors; or -1.
  int query_axis_of(const Node& node, NodeId modifier) const {
    constexpr int64_t few_queries = 12;
    constexpr int64_t many_keys = 256;
    const auto& attention = *node.as<node::Attention>();
    const auto position = std::ranges::find(node.operands, modifier) - node.operands.begin();
    const Contraction c(graph_, node);
    const auto groups_heads = [](const Index& coordinate) {
      return std::ranges::any_of(coordinate.terms(), [](const Term& term) {
        return term.atom->kind == Atom::Kind::divide;
      });
    };
    // Attention in bf16 has the keys in its vectors.
    if (rules_.stores_bf16_operands && attention.precision == Precision::bf16) return -1;
    if (position < node::Attention::modifiers || c.m.size() != 1 ||
        c.domain[c.m[0]].low() <= few_queries || attention.key_count().high() >= many_keys ||
        std::ranges::any_of(attention.accesses[node::Attention::keys].coordinates, groups_heads))
      return -1;
    return carrier_of(attention.accesses[position].coordinates, c.m[0]);
  }

  DType stored_dtype(NodeId id) const {
    const DType own = graph_[id].dtype;
    if (own != DType::f32) return own;
    std::optional<DType> narrow;
    for (const NodeId user : users_[id.number]) {
      if (!is_factor(graph_[user], id)) continue;
      const Precision precision = Contraction(graph_, graph_[user]).precision;
      if (!(precision == Precision::f16 && rules_.stores_f16_operands) &&
          !(precision == Precision::bf16 && rules_.stores_bf16_operands))
        return own;
      const DType wanted = precision == Precision::f16 ? DType::f16 : DType::bf16;
      if (narrow.value_or(wanted) != wanted) return own;
      narrow = wanted;
    }
    return narrow.value_or(own);
  }

  /// A tensor that is only added to a narrow one needs no more bits than that. Nor does one that is
  /// only pooled or concatenated into such tensors.
  void narrow_passing_tensors(const std::vector<Group>& groups) {
    for (const Group& group : groups) {
      const DType narrow = layouts_[group.root.number].dtype;
      if (narrow == graph_[group.root].dtype) continue;
      const auto only_moves = [&](NodeId user) {
        const auto* reduce = graph_[user].as<node::Reduce>();
        return (graph_[user].is<node::Concat>() || (reduce && reduce->op == Op::max)) &&
               layouts_[user.number].dtype == narrow && graph_[user].dtype == DType::f32;
      };
      for (const Element& read : group.reads) {
        const Node& tensor = graph_[read.node];
        const NodeIds& users = users_[read.node.number];
        if (tensor.dtype != DType::f32 || !(tensor.is<node::Map>() || tensor.is<node::Contract>()))
          continue;
        const bool is_residual = users.size() == 1 && is_map(graph_[users[0]], Op::add) &&
                                 is_rectified(users[0], group.root);
        if (is_residual || std::ranges::all_of(users, only_moves))
          layouts_[read.node.number].dtype = narrow;
      }
    }
  }

  /// Whether `result` is `sum` itself, or its maximum with something.
  bool is_rectified(NodeId sum, NodeId result) const {
    const auto* map = graph_[result].as<node::Map>();
    return sum == result || (map && map->op == Op::max && users_[sum.number] == NodeIds{result});
  }

  /// There is one fill to a halo. Contractions gain most from it, so they choose first.
  void add_halo(NodeId id, Layout& layout) const {
    for (const bool contractions : {true, false}) {
      for (const NodeId user : users_[id.number]) {
        const Node& reader = graph_[user];
        if (contractions ? !reader.is<node::Contract>() : !reader.is<node::Reduce>()) continue;
        const std::vector<const Access*> accesses = accesses_of(reader);
        for (size_t i = 0; i < accesses.size(); ++i) {
          if (reader.operands[i] == id) widen_halo(reader, *accesses[i], graph_[id].shape, layout);
        }
      }
    }
  }

  const Graph& graph_;
  const LayoutRules& rules_;
  std::vector<NodeIds> users_;
  std::vector<Layout> layouts_;
  std::map<NodeId, int> wishes_;  // for an innermost axis
};

}  // namespace

std::vector<Layout> choose_layouts(const Graph& graph, const std::vector<Group>& groups,
                                   const LayoutRules& rules) {
  return Chooser(graph, rules).run(groups);
}

}  // namespace ingot
