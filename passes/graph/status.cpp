#include "passes/graph/status.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/error.h"
#include "ir/expressions.h"
#include "passes/graph/checks.h"
#include "passes/graph/ranges.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// More indices than this are judged where they are made, so that they need not stay in memory.
constexpr int64_t few_indices = 1 << 12;

bool is_unbounded(const node::Loop& loop) {
  return loop.conditional && loop.trips == node::Loop::unbounded;
}

bool can_fail(const Graph& graph) {
  return std::ranges::any_of(graph.ids(), [&](NodeId id) {
    const auto* loop = graph[id].as<node::Loop>();
    return loop ? is_unbounded(*loop) || can_fail(*loop->body) : graph[id].is<node::Check>();
  });
}

/// Copies a graph without its checks, and computes the code of the first that fails.
class StatusWriter {
 public:
  StatusWriter(const Graph& graph, std::vector<std::string>& failures)
      : old_(graph), failures_(failures), ranges_(find_ranges(graph)) {
    for (const NodeId id : graph.ids()) copies_.push_back(copy(id));
    for (const auto& [name, id] : graph.inputs) graph_.inputs.push_back({name, copy_of(id)});
    for (const auto& [name, id] : graph.outputs) graph_.output(name, copy_of(id));
    graph_.states = graph.states;
  }

  bool is_needed() const { return !codes_.empty(); }

  /// Gives the graph a last input and a last output for the status, if it is needed.
  Graph finish() && {
    if (!is_needed()) return std::move(graph_);
    const std::vector<std::optional<NodeId>> reach = find_reach();
    const NodeId none = number(0);
    NodeId status = graph_.input(std::string(status_name), DType::i32, {});
    for (auto [site, code] : codes_) {
      graph_.source = old_[site].source;
      if (const NodeId when = reach[site.number].value_or(NodeId{}))
        code = graph_.map(Op::select, {when, code, none});
      status = graph_.map(Op::select, {graph_.map(Op::equal, {status, none}), code, status});
    }
    graph_.output(std::string(status_name), status);
    return std::move(graph_);
  }

 private:
  NodeId copy_of(NodeId old_id) const { return copies_[old_id.number]; }
  NodeId number(int64_t value) { return graph_.splat(Scalar::of_integer(DType::i32, value), {}); }

  NodeId copy(NodeId id) {
    Node node = old_[id];
    for (NodeId& operand : node.operands) operand = copy_of(operand);
    graph_.source = node.source;
    if (node.is<node::Loop>()) return copy_loop(id, std::move(node));
    const auto* check = node.as<node::Check>();
    if (!check) return graph_.add(std::move(node));
    if (!passes_by_range(old_[id])) report(id, any_outside(node), check->failure);
    return node.operands[0];
  }

  bool passes_by_range(const Node& check) const {
    const auto range = [&](int k) { return ranges_[check.operands[k].number]; };
    return range(0).low >= range(1).high && range(0).high <= range(2).low;
  }

  NodeId any_outside(const Node& check) {
    const NodeId values = check.operands[0];
    const NodeId outside =
        graph_.map(Op::bit_or, {graph_.map(Op::less, {values, check.operands[1]}),
                                graph_.map(Op::less, {check.operands[2], values})});
    const NodeId any = graph_.reduce(outside, {}, {Op::bit_or, {axes(check.shape)}, check.shape});
    return element_count(check.shape) > few_indices ? graph_.keep(any) : any;
  }

  /// A body that can fail carries its own status, after its other values.
  NodeId copy_loop(NodeId id, Node node) {
    auto& loop = std::get<node::Loop>(node.kind);
    const int position = loop.carried;
    StatusWriter body(*loop.body, failures_);
    const bool carries_status = body.is_needed();
    loop.body = std::make_shared<Graph>(std::move(body).finish());
    if (carries_status) {
      loop.body = std::make_shared<Graph>(with_last_input_at(*loop.body, position));
      node.operands.insert(node.operands.begin() + loop.carried++, number(0));
    }
    const bool must_end = is_unbounded(loop);
    const NodeId added = graph_.add(std::move(node));
    if (carries_status)
      codes_.emplace_back(id, graph_.add({node::Result{position}, {added}, DType::i32, {}}));
    if (must_end) {
      report(id, graph_.add({node::Result{0}, {added}, DType::boolean, {}}),
             fmt::format("the loop has not ended after {} trips", node::Loop::unbounded));
    }
    return added;
  }

  static Graph with_last_input_at(const Graph& graph, int position) {
    const int last = static_cast<int>(graph.inputs.size()) - 1;
    Graph result = rewrite(graph, [&](Graph& rewritten, Node node, NodeId) {
      if (auto* input = std::get_if<node::Input>(&node.kind); input && input->port >= position)
        input->port = input->port == last ? position : input->port + 1;
      return rewritten.add(std::move(node));
    });
    std::rotate(result.inputs.begin() + position, result.inputs.end() - 1, result.inputs.end());
    return result;
  }

  void report(NodeId site, NodeId has_failed, const std::string& failure) {
    const std::string message = fmt::format("node '{}': {}", old_[site].source, failure);
    const int64_t position = std::ranges::find(failures_, message) - failures_.begin();
    if (position == std::ssize(failures_)) failures_.push_back(message);
    codes_.emplace_back(site,
                        graph_.map(Op::select, {has_failed, number(position + 1), number(0)}));
  }

  /// Both sides of a light `if` are computed. For each node, this gives the boolean that says
  /// whether an output depends on it in this call, or no node if one always does.
  std::vector<std::optional<NodeId>> find_reach() {
    std::vector<std::optional<NodeId>> reach(old_.size());
    const auto widen = [&](NodeId id, NodeId when) {
      std::optional<NodeId>& known = reach[id.number];
      if (!known || !when || known == when) {
        known = when;
      } else if (*known) {
        known = graph_.map(Op::bit_or, {*known, when});
      }
    };
    for (const Port& port : old_.outputs) widen(port.node, {});
    const std::vector<NodeIds> dependencies = dependencies_of(old_);
    for (int i = old_.size(); i-- > 0;) {
      const NodeId when = reach[i].value_or(NodeId{});
      const NodeId condition = branch_condition(old_, old_[{i}]);
      for (size_t k = 0; k < dependencies[i].size(); ++k) {
        const bool is_side = condition && (k == 1 || k == 2);
        widen(dependencies[i][k], is_side ? narrowed(when, condition, k == 1) : when);
      }
    }
    return reach;
  }

  NodeId narrowed(NodeId when, NodeId old_condition, bool holds) {
    NodeId& result = narrowed_[{when, old_condition, holds}];
    if (result) return result;
    result = graph_.view(copy_of(old_condition), {}, {Indices(old_[old_condition].rank())});
    if (!holds) result = graph_.map(Op::bit_not, {result});
    return result = when ? graph_.map(Op::bit_and, {when, result}) : result;
  }

  const Graph& old_;
  std::vector<std::string>& failures_;
  std::vector<Range> ranges_;
  Graph graph_;
  NodeIds copies_;
  std::vector<std::pair<NodeId, NodeId>> codes_;  // of each old node that can fail, in order
  std::map<std::tuple<NodeId, NodeId, bool>, NodeId> narrowed_;
};

}  // namespace

Graph compute_status(const Graph& graph, std::vector<std::string>& failures) {
  if (std::ranges::count(graph.inputs, status_name, &Port::name) > 0)
    fail("the name '{}' is reserved", status_name);
  if (!can_fail(graph)) return graph;
  StatusWriter writer(graph, failures);
  const bool is_needed = writer.is_needed();
  Graph result = std::move(writer).finish();
  if (is_needed) {
    result.states.push_back(
        {static_cast<int>(graph.inputs.size()), static_cast<int>(graph.outputs.size())});
  }
  return result;
}

}  // namespace ingot
