#include "passes/memory/assign.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "ir/expressions.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

constexpr int forever = std::numeric_limits<int>::max();

class Assigner {
 public:
  Assigner(const Graph& graph, std::vector<Group> groups, std::vector<Layout> layouts,
           std::vector<Buffer>& buffers)
      : graph_(graph),
        groups_(std::move(groups)),
        layouts_(std::move(layouts)),
        buffers_(buffers),
        users_(users_of(graph)),
        placements_(graph.size()),
        written_at_(graph.size(), -1),
        last_read_(graph.size(), -1) {
    delay_state_updates();
    find_lifetimes();
  }

  Assignment run(const std::vector<Placement>& inputs, const std::vector<Placement>& outputs) {
    place_constants();
    for (size_t i = 0; i < inputs.size(); ++i) {
      placement(graph_.inputs[i].node) = inputs[i];
      given_.insert(inputs[i].buffer);
    }
    std::set<int> of_states;
    for (const State& state : graph_.states) {
      of_states.insert(state.output);
      place_state(graph_.inputs[state.input].node, graph_.outputs[state.output].node);
    }
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (!of_states.contains(i)) placement(graph_.outputs[i].node) = outputs[i];
    }
    // Backwards, since a tensor's user may have a place for it.
    for (int time = static_cast<int>(groups_.size()); time-- > 0;) place_group(time);
    std::ranges::reverse(tasks_);
    return {std::move(placements_), std::move(tasks_)};
  }

 private:
  Placement& placement(NodeId id) { return placements_[id.number]; }
  const Group& writer_of(NodeId id) const { return groups_[written_at_[id.number]]; }

  bool is_sliced(NodeId id) const {
    return graph_[id].is<node::Concat>() && writer_of(id).members.empty();
  }

  /// A new state that nothing reads is computed last, when all readers of the old one are done.
  void delay_state_updates() {
    std::set<NodeId> updates;
    for (const State& state : graph_.states) {
      const NodeId id = graph_.outputs[state.output].node;
      if (users_[id.number].empty()) updates.insert(id);
    }
    std::vector<Group> ordered;
    for (const bool late : {false, true}) {
      for (Group& group : groups_) {
        if (updates.contains(group.root) == late) ordered.push_back(group);
      }
    }
    groups_ = std::move(ordered);
  }

  void find_lifetimes() {
    for (int time = 0; time < std::ssize(groups_); ++time) {
      const Group& group = groups_[time];
      const Node& root = graph_[group.root];
      written_at_[group.root.number] = time;
      if (const auto* define = root.as<node::Define>()) defined_at_[define->symbol.id] = time;
      for (const Element& read : group.reads) last_read_[read.node.number] = time;
      if (root.is<node::Scatter>()) last_read_[root.operands[0].number] = time;
      if (!root.is<node::Loop>()) continue;
      for (const NodeId result : users_[group.root.number]) written_at_[result.number] = time;
    }
    for (const Port& port : graph_.outputs) last_read_[port.node.number] = forever;
  }

  void place_constants() {
    for (const NodeId id : graph_.ids()) {
      if (graph_[id].is<node::Dequantize>()) place_weights(id);
      const auto* constant = graph_[id].as<node::Constant>();
      if (!constant) continue;
      const Layout& layout = layouts_[id.number];
      PackedConstant packed{without_broadcasts(constant->value), {}, {}, layout.dtype};
      packed.access.coordinates.resize(layout.order.size());
      for (const int i : layout.order) {
        packed.access.coordinates[i] =
            axis(static_cast<int>(packed.shape.size()), layout.extents[i]);
        packed.shape.push_back(layout.extents[i].constant());
      }
      buffers_.push_back({{Space::constants, 0, 0, layout.byte_size()}, std::move(packed)});
      placement(id) = {static_cast<int>(buffers_.size()) - 1, layout};
    }
  }

  /// The first generator to read them fills the buffer. Their layout only serves to judge loop
  /// orders.
  void place_weights(NodeId id) {
    buffers_.push_back({{Space::constants}});
    placement(id) = {static_cast<int>(buffers_.size()) - 1, layouts_[id.number]};
  }

  /// What a scatter or a loop's result starts out as.
  NodeId base_of(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto* result = node.as<node::Result>())
      return graph_[node.operands[0]].operands[result->carried];
    return node.is<node::Scatter>() ? node.operands[0] : NodeId{};
  }

  /// Whether the group at `time`, which starts from `base`, is the last to need it, and only so.
  bool consumes(int time, NodeId base) const {
    return last_read_[base.number] == time &&
           std::ranges::count(graph_[groups_[time].root].operands, base) == 1;
  }

  /// Whether `base` can be computed in the very place where the group at `time` goes on with it.
  bool can_share(int time, NodeId base) const {
    return written_at_[base.number] >= 0 && !is_sliced(base) && consumes(time, base);
  }

  /// Whether a tensor that has no place yet can be computed in this one. A slice's origin may use a
  /// symbol that is defined only later.
  bool can_move(NodeId id, const Placement& to) {
    const int time = written_at_[id.number];
    const auto is_late = [&](int symbol) {
      const auto found = defined_at_.find(symbol);
      return found != defined_at_.end() && found->second > time;
    };
    return time >= 0 && !placement(id) &&
           std::ranges::none_of(defined_symbols(to.layout.origin), is_late);
  }

  void place_state(NodeId before, NodeId after) {
    if (before == after) return;
    NodeId first = after;  // the first of the tensors that would share the state's buffer
    while (base_of(first) && can_share(written_at_[first.number], base_of(first)))
      first = base_of(first);
    const int time = written_at_[first.number];
    bool is_safe = last_read_[before.number] < time;
    if (is_sliced(first)) {
      is_safe = last_read_[before.number] < 0;
    } else if (base_of(first)) {
      is_safe = is_safe || (base_of(first) == before && consumes(time, before));
    } else if (last_read_[before.number] == time) {
      const Node& node = graph_[first];
      is_safe =
          !node.is<node::Sort>() && !node.is<node::Scan>() && groups_[time].can_overwrite(before);
    }
    if (is_safe) {
      placement(after) = placement(before);
    } else {
      copy(after, placement(before));
    }
  }

  void place_group(int time) {
    const Group& group = groups_[time];
    const Node& root = graph_[group.root];
    if (root.is<node::Loop>()) return place_loop(time);
    const bool is_new = !placement(group.root);
    if (is_new) placement(group.root) = allocate(layouts_[group.root.number], buffers_);
    const Placement destination = placement(group.root);
    if (element_count(root.shape) == 0) return;
    if (const auto* define = root.as<node::Define>())
      buffers_[destination.buffer].symbol = define->symbol.id;

    // The halo is written last, since until then an operand may lie there.
    if (is_new && destination.layout.halo) {
      tasks_.push_back({Task::Kind::halo, Group::copy_of(graph_, group.root), destination, true});
    }
    if (is_sliced(group.root)) {
      place_slices(root, destination);
    } else {
      const bool fills = !root.is<node::Scatter>() && !given_.contains(destination.buffer);
      tasks_.push_back({Task::Kind::kernel, group, destination, fills});
      if (root.is<node::Scatter>()) start_from(time, root.operands[0], destination);
    }
  }

  void place_slices(const Node& concat, Placement slice) {
    const int axis = concat.as<node::Concat>()->axis;
    slice.layout.halo.reset();
    for (const NodeId part : concat.operands) {
      // A part that others read too must not lose its halo, or be rounded for the whole's sake.
      const Layout& own = layouts_[part.number];
      const bool fits =
          !own.halo && (own.dtype == slice.layout.dtype || users_[part.number].size() == 1);
      if (fits && can_move(part, slice)) {
        placement(part) = slice;
      } else {
        copy(part, slice);
      }
      slice.layout.origin[axis] = slice.layout.origin[axis] + graph_[part].shape[axis];
    }
  }

  void place_loop(int time) {
    const Group& group = groups_[time];
    const Node& loop = graph_[group.root];
    std::vector<Placement> carried(loop.as<node::Loop>()->carried);
    for (const NodeId id : users_[group.root.number]) {
      if (!placement(id)) placement(id) = allocate(layouts_[id.number], buffers_);
      carried[graph_[id].as<node::Result>()->carried] = placement(id);
    }
    const size_t task = tasks_.size();
    tasks_.push_back({Task::Kind::loop, group});
    for (size_t i = 0; i < carried.size(); ++i) {
      const Node& initial = graph_[loop.operands[i]];
      if (!carried[i]) carried[i] = allocate(Layout::dense(initial.dtype, initial.shape), buffers_);
      start_from(time, loop.operands[i], carried[i]);
    }
    tasks_[task].carried = std::move(carried);
  }

  void start_from(int time, NodeId base, const Placement& destination) {
    if (can_share(time, base) && can_move(base, destination)) {
      placement(base) = destination;
    } else if (!graph_[base].is<node::Input>() || placement(base).buffer != destination.buffer) {
      copy(base, destination);
    }
  }

  void copy(NodeId id, const Placement& destination) {
    if (element_count(graph_[id].shape) == 0) return;
    tasks_.push_back({Task::Kind::kernel, Group::copy_of(graph_, id), destination,
                      !given_.contains(destination.buffer)});
  }

  const Graph& graph_;
  std::vector<Group> groups_;
  std::vector<Layout> layouts_;
  std::vector<Buffer>& buffers_;
  std::vector<NodeIds> users_;
  std::vector<Placement> placements_;
  std::vector<int> written_at_;  // times are positions in `groups_`
  std::vector<int> last_read_;
  std::map<int, int> defined_at_;  // by symbol
  std::set<int> given_;            // buffers that hold something from the start
  std::vector<Task> tasks_;        // last first
};

}  // namespace

Placement allocate(Layout layout, std::vector<Buffer>& buffers) {
  layout.extents = to_shape(bounds(layout.extents));
  buffers.push_back({{Space::arena, 0, 0, layout.byte_size()}});
  return {static_cast<int>(buffers.size()) - 1, std::move(layout)};
}

Assignment assign_buffers(const Graph& graph, std::vector<Group> groups,
                          std::vector<Layout> layouts, const std::vector<Placement>& inputs,
                          const std::vector<Placement>& outputs, std::vector<Buffer>& buffers) {
  return Assigner(graph, std::move(groups), std::move(layouts), buffers).run(inputs, outputs);
}

}  // namespace ingot
