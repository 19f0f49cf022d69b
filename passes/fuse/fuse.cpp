// Walks the graph backwards. By the time that it reaches a node it knows everywhere that the node
// is needed, and either computes it in those places or makes it the root of a new group.
#include "passes/fuse/fuse.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/complexity.h"
#include "ir/error.h"
#include "ir/expressions.h"
#include "passes/fuse/lineage.h"
#include "passes/fuse/norms.h"
#include "passes/graph/domain.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// These bound a kernel's code, its arguments, and how often it computes one element.
constexpr int max_members = 200;
constexpr int max_operands = 40;
constexpr size_t max_symbols = 16;  // that the data decides: each is an argument too
constexpr int max_concat_parts = 8;
constexpr int max_recomputation = 3;
constexpr int64_t long_mask = 1 << 16;
constexpr int max_members_with_views = 3 * max_members;
constexpr int max_copies = 8;  // of one node's code
constexpr int max_branch_depth = 48;
/// The reductions of a norm within a contraction number their extents from here.
constexpr int first_norm_axis = 2 * first_reduced_axis;
/// Recomputing this many elements costs less than another launch.
constexpr double negligible_work = 2048;

/// One place where a node is needed. Coordinates are over the axes of the group's root.
struct Use {
  int group;
  Indices coordinates;
  NodeId within;
  double count;          // how often it is computed there
  bool guarded = false;  // it may lie outside the tensor
  Indices guards;        // where one of these fails, it does
  bool stored = false;   // it must come from memory
  /// Each part of a concatenation is a branch of the kernel, with its own copy of what it needs.
  std::set<int> branches{0};
  int branch_depth = 0;
};

/// Whether computing a node at all its uses would make a kernel's code multiply, or nest too deep.
bool multiplies_code(const std::vector<Use>& uses) {
  std::map<int, int64_t> copies;  // by group
  return std::ranges::any_of(uses, [&](const Use& use) {
    copies[use.group] += std::ssize(use.branches);
    return copies[use.group] > max_copies || use.branch_depth > max_branch_depth;
  });
}

bool is_stored_already(const Node& node) {
  return node.is<node::Input>() || node.is<node::Constant>() || node.is<node::Dequantize>() ||
         node.is<node::Result>();
}

/// Kinds that are written by loops of their own.
bool is_serial(const Node& node) {
  return node.is<node::Scatter>() || node.is<node::Scan>() || node.is<node::Sort>();
}

/// Whether a node is too small to need a tuned kernel, which a scatter does not get.
bool is_light(const Node& node) {
  const auto* reduce = node.as<node::Reduce>();
  if (!reduce) return true;
  const int64_t length = element_count(reduce->extents);
  return length <= 1024 && element_count(node.shape) * length <= 1 << 16;
}

/// Reading a stored operand may take its extents too.
std::set<int> symbols_needed(const Graph& graph, const Node& node) {
  std::set<int> symbols = defined_symbols(node);
  for (const NodeId operand : node.operands) symbols.merge(defined_symbols(graph[operand].shape));
  return symbols;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const std::set<NodeId>& forced, const std::map<NodeId, NodeIds>& norms)
      : graph_(graph),
        forced_(forced),
        norms_(norms),
        users_(users_of(graph)),
        lineage_(trace_lineage(graph, users_, forced)),
        uses_(graph.size()) {
    for (const auto& [row, nodes] : norms) norm_nodes_.insert(nodes.begin(), nodes.end());
  }

  std::vector<Group> run() {
    for (int i = graph_.size(); i-- > 0;) visit({i});
    std::vector<Group> groups;
    for (auto draft = drafts_.rbegin(); draft != drafts_.rend(); ++draft) {
      groups.push_back(finish(std::move(*draft)));
    }
    return groups;
  }

 private:
  struct Draft {
    Group group;
    std::set<NodeId> operands;  // needed, and not computed here so far
    std::set<int> symbols;
    std::optional<std::vector<int>> column_axes;
    NodeId contraction;
  };

  void visit(NodeId id) {
    const Node& node = graph_[id];
    const std::vector<Use> uses = std::move(uses_[id.number]);
    // What a weight matrix is made from is computed when the bundle is written.
    if (uses.empty() && !node.is<node::Loop>() && !forced_.contains(id) &&
        !must_store_.contains(id))
      return;
    if (!is_stored_already(node) && !forced_.contains(id) && !must_store_.contains(id) &&
        joins(id, uses)) {
      for (const Use& use : uses) compute(id, use);
      return;
    }
    for (const Use& use : uses) {
      drafts_[use.group].group.reads.push_back({id, use.coordinates, use.within, use.guards});
    }
    if (!is_stored_already(node)) start_group(id);
  }

  /// Decides whether a node is computed where it is used, and if so claims what that takes.
  bool joins(NodeId id, const std::vector<Use>& uses) {
    const Node& node = graph_[id];
    if (norm_nodes_.contains(id)) return true;
    if (brings_too_many_symbols(node, uses)) return false;
    if (const auto* view = node.as<node::View>()) {
      const auto multiplies_it = [&](NodeId user) { return is_factor(graph_[user], id); };
      return !view->keep && std::ranges::none_of(users_[id.number], multiplies_it) &&
             stays_small(view->access, uses);
    }
    if (const auto* iota = node.as<node::Iota>()) return stays_small({{iota->value}}, uses);
    if (uses.empty() || is_serial(node) || is_sliced(id) || multiplies_code(uses)) return false;
    if (is_as_cheap_as_a_load(id, uses) || is_attention_mask(id, uses)) return true;

    Draft& draft = drafts_[uses[0].group];
    const auto elsewhere = [&](const Use& use) { return use.stored || use.group != uses[0].group; };
    if (std::ranges::any_of(uses, elsewhere) || std::ssize(draft.group.members) >= max_members ||
        std::ssize(draft.operands) + std::ssize(node.operands) > max_operands) {
      return false;
    }
    if (lineage_[id.number].follows_contraction) {
      if (joins_as_epilogue(id, uses, draft)) return true;
      if (could_end_epilogue(id)) return false;
    }
    if (lineage_[id.number].follows_reduction && joins_once_a_row(id, uses, draft)) return true;
    if (node.is<node::Reduce>()) return false;

    double count = 0;
    for (const Use& use : uses) count += use.count;
    const auto size = static_cast<double>(element_count(node.shape));
    return std::ssize(uses) <= 2 * int64_t{max_recomputation} &&
           count <= std::max(max_recomputation * size, negligible_work);
  }

  bool brings_too_many_symbols(const Node& node, const std::vector<Use>& uses) const {
    const std::set<int> own = symbols_needed(graph_, node);
    return std::ranges::any_of(uses, [&](const Use& use) {
      std::set<int> all = drafts_[use.group].symbols;
      const size_t before = all.size();
      all.insert(own.begin(), own.end());
      return all.size() > std::max(before, max_symbols);
    });
  }

  /// A long chain of views is cut by storing one of them, where the expressions start afresh.
  bool stays_small(const Access& access, const std::vector<Use>& uses) const {
    return std::ranges::all_of(uses, [&](const Use& use) {
      return std::ssize(drafts_[use.group].group.members) < max_members_with_views &&
             bounded_at(access, use.coordinates);
    });
  }

  /// One step from a tensor that a reduction reads too, as x - mean is, is not worth storing, even
  /// if several groups need it.
  bool is_as_cheap_as_a_load(NodeId id, const std::vector<Use>& uses) const {
    if (widens_for_pooling(graph_, users_, id) && uses.size() == 1 && !uses[0].stored) return true;
    const auto* map = graph_[id].as<node::Map>();
    if (!map || info(map->op).cost > 1 || std::ssize(uses) > max_recomputation) return false;
    NodeIds full = graph_[id].operands;
    std::erase_if(full, [&](NodeId operand) { return is_broadcast(graph_, operand); });
    const auto is_reduce = [&](NodeId user) { return graph_[user].is<node::Reduce>(); };
    const auto has_room = [&](const Use& use) {
      return !use.stored && std::ssize(drafts_[use.group].operands) < max_operands;
    };
    return full.size() == 1 && std::ranges::any_of(users_[full[0].number], is_reduce) &&
           std::ranges::all_of(uses, has_room);
  }

  /// Every head and layer reads a mask again. A long one is computed wherever it is needed, so that
  /// memory stays linear in the length. Any other is best read as the booleans that it chooses by.
  bool is_attention_mask(NodeId id, const std::vector<Use>& uses) const {
    const Node& node = graph_[id];
    const auto* map = node.as<node::Map>();
    const auto attends = [&](const Use& use) {
      return use.within && !use.stored && graph_[use.within].is<node::Attention>();
    };
    const auto is_reduced = [&](const Use& use) {
      return use.within && !use.stored && std::ssize(drafts_[use.group].operands) < max_operands;
    };
    if (lineage_[id.number].mask_operations && element_count(node.shape) >= long_mask)
      return std::ranges::all_of(uses, is_reduced);
    return map && map->op == Op::select && as_splat(graph_, node.operands[1]) &&
           as_splat(graph_, node.operands[2]) && std::ranges::all_of(uses, attends);
  }

  /// Whether storing a node would spare storing the contraction before it. It would not if that is
  /// needed later on anyway, as a residual sum is whose squares a norm adds up.
  bool could_end_epilogue(NodeId id) const {
    const auto is_free = [&](NodeId operand) {
      return lineage_[operand.number].follows_contraction && uses_[operand.number].empty();
    };
    return multiplies(graph_[id]) || std::ranges::any_of(graph_[id].operands, is_free);
  }

  bool joins_as_epilogue(NodeId id, const std::vector<Use>& uses, Draft& draft) {
    const Use& use = uses[0];
    const Node& root = graph_[draft.group.root];
    if (uses.size() > 1 || use.guarded || use.within || is_serial(root) || draft.column_axes)
      return false;
    const std::optional<Indices> place = invert(use.coordinates, root.shape, graph_[id].shape);
    if (!place) return false;
    if (!multiplies(graph_[id])) return true;
    if (draft.contraction) return false;
    draft.group.place = *place;
    return true;
  }

  /// The node must have one element for each row, by the same rows as the group's other reductions.
  bool joins_once_a_row(NodeId id, const std::vector<Use>& uses, Draft& draft) {
    const Node& root = graph_[draft.group.root];
    const Indices& coordinates = uses[0].coordinates;
    const auto differs = [&](const Use& use) {
      return use.guarded || use.coordinates != coordinates;
    };
    if (draft.contraction || std::ranges::any_of(uses, differs)) return false;
    const bool has_plain_kernel = is_serial(root) && !draft.group.update;
    if (has_plain_kernel && !(root.is<node::Scatter>() && is_light(graph_[id]))) return false;
    const Shape& domain = draft.group.domain;

    std::set<int> used;
    for (const Index& coordinate : coordinates) {
      for (const Variable& v : coordinate.variables()) {
        if (v.kind == Variable::Kind::axis) used.insert(v.id);
      }
    }
    if (!used.empty() && *used.rbegin() >= first_reduced_axis) return false;
    std::vector<int> columns;
    int64_t rows = 1;
    for (int i = 0; i < std::ssize(domain); ++i) {
      if (used.contains(i)) {
        rows *= domain[i].high();
      } else if (domain[i].high() > 1) {
        columns.push_back(i);
      }
    }
    if (rows > element_count(graph_[id].shape)) return false;
    if (draft.column_axes && draft.column_axes != columns) return false;
    if (!columns.empty() && (has_plain_kernel || !is_row_local(domain, columns))) return false;
    if (graph_[id].is<node::Reduce>()) draft.column_axes = columns;
    return true;
  }

  /// A few very long rows would leave a few workers with all the columns to write.
  static bool is_row_local(const Shape& domain, const std::vector<int>& columns) {
    return element_count(extents_of(domain, columns)) <= 1 << 16;
  }

  /// Whether a concatenation is better made by storing its operands side by side.
  bool is_sliced(NodeId id) const {
    const Node& node = graph_[id];
    if (!node.is<node::Concat>()) return false;
    const auto is_heavy = [&](NodeId part) {
      return lineage_[part.number].follows_contraction || graph_[part].is<node::Concat>();
    };
    // An output is padded to its capacity so, and the work on its used part is to follow the count.
    const bool is_padded =
        is_output(graph_, id) && !defined_symbols(graph_[node.operands[0]].shape).empty();
    return is_padded || std::ssize(node.operands) > max_concat_parts ||
           std::ranges::any_of(node.operands, is_heavy);
  }

  void start_group(NodeId id) {
    const Node& node = graph_[id];
    const int number = static_cast<int>(drafts_.size());
    drafts_.push_back({{.root = id, .domain = node.shape, .place = axes(node.shape)}});
    Draft& draft = drafts_.back();
    if (node.is<node::Loop>() || is_sliced(id)) {
      must_store_.insert(node.operands.begin(), node.operands.end());
      for (const NodeId operand : node.operands) draft.group.reads.push_back({operand});
      return;
    }
    if (node.is<node::Sort>()) draft.group.domain = graph_[node.operands[0]].shape;
    if (const auto* scatter = node.as<node::Scatter>()) {
      must_store_.insert(node.operands[0]);
      draft.group.domain = graph_[node.operands[1]].shape;
      draft.group.place = scatter->access.coordinates;
      if (!scatter->combine &&
          independent_axes(graph_, draft.group).size() == draft.group.domain.size())
        draft.group.update = axes(draft.group.domain);
    }
    if (node.is<node::Reduce>()) draft.column_axes.emplace();
    const Shape& domain = draft.group.domain;
    compute(id, {number, axes(domain), {}, static_cast<double>(element_count(domain))});
  }

  /// Makes a node a member of a group, and passes the use on to its operands.
  void compute(NodeId id, Use use) {
    const Node& node = graph_[id];
    Draft& draft = drafts_[use.group];
    draft.operands.erase(id);
    draft.symbols.merge(symbols_needed(graph_, node));
    const bool again = !draft.group.members.empty() && draft.group.members.back() == id;
    if (!again) draft.group.members.push_back(id);
    if (node.is<node::Reduce>() || multiplies(node)) {
      if (!again) reduce(id, use);
      return;
    }
    if (node.is<node::Sort>()) use.stored = true;
    Index start;
    for (size_t i = node.is<node::Scatter>() ? 1 : 0; i < node.operands.size(); ++i) {
      Use passed = i == 0 && !accesses_of(node).empty() ? through(*accesses_of(node)[0], use) : use;
      if (i == 0 && node.is<node::Gather>()) {
        passed.stored = true;
        passed.coordinates = scrambled(node, passed.coordinates, use);
      }
      if (const auto* concat = node.as<node::Concat>()) {
        const Index& length = graph_[node.operands[i]].shape[concat->axis];
        passed.coordinates[concat->axis] = use.coordinates[concat->axis] - start;
        passed.guarded = true;
        add_guard(passed.guards, passed.coordinates[concat->axis]);
        add_guard(passed.guards, length - 1 - passed.coordinates[concat->axis]);
        passed.count *= static_cast<double>(length.high()) / node.shape[concat->axis].high();
        passed.branches.clear();
        while (passed.branches.size() < use.branches.size())
          passed.branches.insert(++branch_count_);
        passed.branch_depth += static_cast<int>(i) + 1;
        start = start + length;
      }
      need(node.operands[i], passed);
    }
  }

  void reduce(NodeId id, Use use) {
    const Node& node = graph_[id];
    Draft& draft = drafts_[use.group];
    const bool is_statistic = norm_nodes_.contains(id);
    if (is_statistic) {
      draft.group.statistics.push_back({id, Indices(node.rank())});
    } else {
      draft.group.reductions.push_back({id, use.coordinates});
    }
    if (multiplies(node)) draft.contraction = id;
    const Shape& extents = reduced_extents(node);
    for (const Index& k : axes(extents, is_statistic ? first_norm_axis : first_reduced_axis))
      use.coordinates.push_back(k);
    use.within = id;
    use.count = static_cast<double>(element_count(node.shape)) * element_count(extents);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      Use passed = through(*accesses_of(node)[i], use);
      const bool is_computed = i == 0 && norms_.contains(operand);
      passed.stored = multiplies(node) && i < node::Attention::modifiers && !is_computed;
      if (is_computed) passed.count = static_cast<double>(element_count(graph_[operand].shape));
      need(operand, passed);
    }
  }

  /// A gather's coordinates, made to jump about along each axis that its indices vary with, so that
  /// whoever judges a loop order by them sees that.
  Indices scrambled(const Node& gather, const Indices& coordinates, const Use& use) const {
    const auto scramble = [&](const Variable& v) -> std::optional<Index> {
      if (v.kind != Variable::Kind::loaded) return {};
      constexpr int64_t prime = 7919;
      const Node& indices = graph_[gather.operands[1 + v.id]];
      const auto* view = indices.as<node::View>();
      const auto* constant = indices.as<node::Constant>();
      const Indices at = (view ? through(view->access, use) : use).coordinates;
      Index jump(v);
      for (size_t i = 0; i < at.size(); ++i) {
        if (!constant || constant->value.strides[i] != 0) jump = jump + at[i] * prime;
      }
      return jump % (v.high - v.low + 1) + v.low;
    };
    return Access{coordinates}.substitute(scramble).coordinates;
  }

  static Use through(const Access& access, Use use) {
    const Access inner = access.at(use.coordinates);
    use.coordinates = inner.coordinates;
    use.guarded = use.guarded || !inner.guards.empty();
    for (const Index& guard : inner.guards) add_guard(use.guards, guard);
    return use;
  }

  void need(NodeId id, const Use& use) {
    std::vector<Use>& uses = uses_[id.number];
    const auto same = std::ranges::find_if(uses, [&](const Use& other) {
      return other.group == use.group && other.within == use.within &&
             other.coordinates == use.coordinates;
    });
    if (same == uses.end()) {
      uses.push_back(use);
    } else {
      same->guarded = same->guarded || use.guarded;
      if (same->guards != use.guards) same->guards.clear();
      same->stored = same->stored || use.stored;
      same->count = std::max(same->count, use.count);
      same->branches.insert(use.branches.begin(), use.branches.end());
      same->branch_depth = std::max(same->branch_depth, use.branch_depth);
    }
    if (!as_splat(graph_, id)) drafts_[use.group].operands.insert(id);
  }

  Group finish(Draft draft) const {
    Group& group = draft.group;
    std::ranges::reverse(group.members);
    std::ranges::reverse(group.reductions);
    std::ranges::reverse(group.statistics);
    if (draft.column_axes) group.column_axes = *draft.column_axes;
    if (draft.contraction) {
      group.domain = graph_[draft.contraction].shape;
      group.reductions[0].coordinates = axes(group.domain);
      for (Element& read : group.reads) read = at_point(read, group.place);
    }
    return std::move(group);
  }

  const Graph& graph_;
  const std::set<NodeId>& forced_;
  const std::map<NodeId, NodeIds>& norms_;
  std::set<NodeId> must_store_;
  std::set<NodeId> norm_nodes_;
  std::vector<NodeIds> users_;
  std::vector<Lineage> lineage_;
  std::vector<std::vector<Use>> uses_;
  std::vector<Draft> drafts_;
  int branch_count_ = 0;
};

/// Where two contractions meet, as in a residual sum, one is stored. If it is requantized before
/// that, this gives the narrow result, which is better stored than its wide sums.
NodeId narrowed(const Graph& graph, const std::vector<NodeIds>& users, NodeId sums) {
  if (!graph[sums].is<node::Contract>() || !is_integer(graph[sums].dtype)) return {};
  std::set<NodeId> following(users[sums.number].begin(), users[sums.number].end());
  for (const NodeId id : following) {  // in order, as it grows
    const auto is_given = [&](NodeId operand) {
      return operand == sums || following.contains(operand) || graph[operand].is<node::Constant>();
    };
    if (!graph[id].is<node::Map>() || !std::ranges::all_of(graph[id].operands, is_given)) break;
    if (bytes(graph[id].dtype) < bytes(graph[sums].dtype))
      return id == *following.rbegin() ? id : NodeId{};
    following.insert(users[id.number].begin(), users[id.number].end());
  }
  return {};
}

}  // namespace

std::vector<Group> fuse(const Graph& graph, const Accepts& computes_norm) {
  std::set<NodeId> forced;
  for (const Port& port : graph.outputs) forced.insert(port.node);
  for (const NodeId id : graph.ids()) {
    if (graph[id].is<node::Define>()) forced.insert(id);
  }
  const std::vector<NodeIds> users = users_of(graph);
  const auto norms =
      computes_norm ? find_norms(graph, users, computes_norm) : std::map<NodeId, NodeIds>{};
  while (true) {
    std::vector<Group> groups = Fuser(graph, forced, norms).run();
    const size_t before = forced.size();
    for (const Group& group : groups) {
      const NodeIds& operands = graph[group.root].operands;
      if (reads_own_writes(graph, group)) forced.insert(operands.begin() + 1, operands.end());
      if (const NodeId narrow = narrowed(graph, users, group.root)) forced.insert(narrow);
    }
    if (forced.size() == before) return groups;
  }
}

}  // namespace ingot
