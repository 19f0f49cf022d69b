#include "passes/schedule/cpu/row_slice.h"

#include <algorithm>
#include <map>

#include "ir/constants.h"
#include "passes/fuse/fuse.h"
#include "passes/graph/rewrite.h"

namespace ingot::cpu {
namespace {

constexpr int no_axis = -1;

/// The one coordinate that depends on a variable; `no_axis` if none does, and nothing if several
/// do.
std::optional<int> carrier_of(const Indices& coordinates, const Variable& variable) {
  int found = no_axis;
  for (int i = 0; i < std::ssize(coordinates); ++i) {
    if (!coordinates[i].uses(variable)) continue;
    if (found != no_axis) return {};
    found = i;
  }
  return found;
}

/// Its functions give no node where the group cannot be sliced.
class Slicer {
 public:
  Slicer(const Problem& whole, NodeId streamed, RowSlice& slice)
      : whole_(whole),
        streamed_(streamed),
        slice_(slice),
        row_(counter(0, slice.rows)),
        row_variable_(*row_.as_variable()) {}

  /// A node at the current row of an axis, which shrinks to one element; or all of it.
  NodeId cut(NodeId id, int axis) {
    const auto known = cuts_.find({id, axis});
    return known != cuts_.end() ? known->second : cuts_[{id, axis}] = cut_afresh(id, axis);
  }

 private:
  NodeId cut_afresh(NodeId id, int axis) {
    Node node = whole_.graph[id];
    if (!whole_.group.computes(id))
      node = {node::View{{axes(node.shape)}}, {id}, node.dtype, node.shape};
    const auto at_row = [&](const Variable& v) {
      return v.is({Variable::Kind::axis, axis}) ? std::optional(row_) : std::nullopt;
    };
    if (axis != no_axis) node.shape[axis] = 1;

    if (auto* iota = std::get_if<node::Iota>(&node.kind)) {
      iota->value = iota->value.substitute(at_row);
    } else if (node.is<node::Map>()) {
      for (NodeId& operand : node.operands) operand = cut(operand, axis);
    } else if (node.is<node::View>() || node.is<node::Reduce>() || node.is<node::Contract>()) {
      if (auto* view = std::get_if<node::View>(&node.kind)) view->keep = false;
      const std::vector<Access*> accesses = accesses_of(node);
      for (size_t i = 0; i < accesses.size(); ++i) {
        *accesses[i] = accesses[i]->substitute(at_row);
        node.operands[i] = operand_for(node.operands[i], *accesses[i]);
      }
    } else {
      return {};
    }
    if (std::ranges::count(node.operands, NodeId{}) > 0) return {};
    return slice_.graph.add(std::move(node));
  }

  /// What an access should read in place of `id`. The access is changed to suit.
  NodeId operand_for(NodeId id, Access& access) {
    if (id != streamed_ && !whole_.group.computes(id))
      return stored(id, whole_.graph[id].shape, whole_.placements[id.number]);
    const std::optional<int> axis = carrier_of(access.coordinates, row_variable_);
    if (!axis) return {};
    if (id == streamed_) return *axis == no_axis ? NodeId{} : from_ring(*axis, access);
    if (*axis != no_axis) {
      if (access.coordinates[*axis] != row_ || whole_.graph[id].shape[*axis] != slice_.rows)
        return {};
      access.coordinates[*axis] = 0;
    }
    return cut(id, *axis);
  }

  NodeId from_ring(int axis, Access& access) {
    Index& coordinate = access.coordinates[axis];
    const int64_t stride = coordinate.stride(row_variable_).value_or(0);
    const Index window = coordinate - row_ * stride;
    Shape shape = whole_.graph[streamed_].shape;
    if (stride < 1) return {};

    Ring ring{axis, stride, window.low(), window.high() - window.low() + 1,
              whole_.placements[streamed_.number]};
    const auto key = [](const Ring& r) { return std::tie(r.axis, r.stride, r.first, r.rows); };
    if (slice_.input && key(*slice_.input) != key(ring)) return {};
    Layout& layout = ring.placement.layout;
    if (layout.halo == access.fill) {
      // One expression can be the guard of two axes, but only this one moves with the row.
      std::erase(access.guards, coordinate);
      std::erase(access.guards, shape[axis] - 1 - coordinate);
    }
    coordinate = ring.slot_of(coordinate);
    shape[axis] = layout.extents[axis] = ring.rows;
    layout.origin[axis] = 0;
    std::erase(layout.order, axis);
    layout.order.insert(layout.order.begin(), axis);
    slice_.input = ring;
    return stored(streamed_, shape, ring.placement);
  }

  NodeId stored(NodeId id, const Shape& shape, const Placement& placement) {
    NodeId& copy = stored_[id];
    if (copy) return copy;
    const Node& node = whole_.graph[id];
    const bool is_known = node.is<node::Constant>() || node.is<node::Dequantize>();
    copy = is_known ? copy_constant(whole_.graph, id, slice_.graph)
                    : slice_.graph.input(std::to_string(id.number), node.dtype, shape);
    slice_.placements.resize(slice_.graph.size());
    slice_.placements.back() = placement;
    return copy;
  }

  const Problem& whole_;
  NodeId streamed_;
  RowSlice& slice_;
  Index row_;
  Variable row_variable_;
  std::map<std::pair<NodeId, int>, NodeId> cuts_;
  std::map<NodeId, NodeId> stored_;
};

}  // namespace

Problem RowSlice::problem(const Target& target) const {
  static const Predicate always;
  return {target, graph, placements, group, destination, always};
}

std::shared_ptr<const RowSlice> slice_rows(const Problem& whole, int axis,
                                           const std::optional<Ring>& into, NodeId streamed) {
  const Index& extent = whole.root().shape[axis];
  if (extent.high() < 2) return {};
  auto slice = std::make_shared<RowSlice>(RowSlice{.rows = extent});
  const NodeId root = Slicer(whole, streamed, *slice).cut(whole.group.root, axis);
  if (!root || (streamed && !slice->input)) return {};
  slice->graph.output("row", root);
  std::vector<Group> groups = fuse(slice->graph);
  if (groups.size() != 1) return {};
  slice->group = std::move(groups[0]);
  slice->placements.resize(slice->graph.size());

  const Index row = counter(0, extent);
  slice->destination = into ? into->placement : whole.destination;
  Index& origin = slice->destination.layout.origin[axis];
  origin = origin + (into ? into->slot_of(row) : row);
  return slice;
}

}  // namespace ingot::cpu
