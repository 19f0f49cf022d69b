#include "passes/graph/shard.h"

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// The axis along which a tensor is dealt out. None means that every device has all of it.
using Split = std::optional<int>;
using Splits = std::vector<Split>;

/// There are `rows` to deal out, and this device has `count` of them, from `first`. A split axis
/// may be a multiple of `rows` long, as when a batch and a sequence are merged.
struct Share {
  int64_t rows;
  Index first;
  Index count;

  bool divides(const Index& extent) const {
    return extent.is_constant() && extent.constant() > 0 && extent.constant() % rows == 0;
  }
  int64_t unit(const Index& extent) const { return extent.constant() / rows; }

  Shape local(Shape whole, int split) const {
    whole[split] = count * unit(whole[split]);
    return whole;
  }
  /// Where each element of this device's share lies in the whole.
  Indices positions(const Shape& whole, int split) const {
    Indices coordinates = axes(local(whole, split));
    coordinates[split] = coordinates[split] + first * unit(whole[split]);
    return coordinates;
  }
  /// Whether each position along an axis of `domain` reaches only its own row of `extent`.
  bool stays_in_row(const Index& coordinate, const Index& extent, const Shape& domain,
                    int along) const {
    return divides(extent) && divides(domain[along]) &&
           coordinate.substitute(Variable::Kind::axis, axes(domain)) / unit(extent) ==
               axis(along, domain[along]) / unit(domain[along]);
  }
};

[[noreturn]] void refuse(const Node& node) {
  fail(
      "node '{}' mixes, moves or interleaves data across the sharded axis\n"
      "  shard an axis whose slices are computed apart, such as the batch",
      node.source);
}

class Sharder {
 public:
  Sharder(const Graph& whole, const Share& share, const Splits& inputs)
      : whole_(whole), share_(share), splits_(whole.size()), locals_(whole.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) splits_[whole.inputs[i].node.number] = inputs[i];
    for (const NodeId id : whole.ids()) locals_[id.number] = add(id);
    for (const auto& [name, id] : whole.inputs) graph.inputs.push_back({name, locals_[id.number]});
    for (const auto& [name, id] : whole.outputs) {
      graph.output(name, locals_[id.number]);
      outputs.push_back(splits_[id.number]);
    }
    graph.states = whole.states;
  }

  Graph graph;
  Splits outputs;

 private:
  NodeId add(NodeId id) {
    const Node& old = whole_[id];
    Node node = old;
    for (NodeId& operand : node.operands) operand = locals_[operand.number];
    graph.source = old.source;
    Split& split = splits_[id.number];
    if (const auto* result = old.as<node::Result>()) {
      split = carried_[old.operands[0]][result->carried];
    } else if (old.is<node::Loop>()) {
      carried_[id] = share_loop(old, node);
    } else if (std::ranges::any_of(old.operands,
                                   [&](NodeId it) { return split_of(it).has_value(); })) {
      split = old.is<node::Scatter>() ? share_scatter(old, node) : share_operands(old, node);
    }
    if (split) node.shape = share_.local(old.shape, *split);
    return graph.add(std::move(node));
  }

  Split split_of(NodeId id) const { return splits_[id.number]; }

  /// This device's share of an operand that `user` reads position by position.
  NodeId share_of(NodeId id, int split, const Node& user) {
    if (split_of(id) && split_of(id) != split) refuse(user);
    return split_of(id) ? locals_[id.number] : slice(graph, locals_[id.number], split);
  }

  NodeId slice(Graph& owner, NodeId id, int split) const {
    const Shape shape = owner[id].shape;
    return owner.view(id, share_.local(shape, split), {share_.positions(shape, split)});
  }

  /// The first of `rank` axes of the domain that stays in its own row of a split operand.
  int follow(const Access& access, NodeId operand, const Shape& domain, int rank,
             const Node& user) const {
    const int split = *split_of(operand);
    for (int along = 0; along < rank; ++along) {
      if (share_.stays_in_row(access.coordinates[split], whole_[operand].shape[split], domain,
                              along))
        return along;
    }
    refuse(user);
  }

  /// The access from this device's share of the domain, to its share of a tensor of `shape`.
  Access localize(const Access& access, const Shape& domain, int along, const Shape& shape,
                  Split split) const {
    Access local = access.at(share_.positions(domain, along));
    if (split) {
      Index& coordinate = local.coordinates[*split];
      coordinate = coordinate - share_.first * share_.unit(shape[*split]);
    }
    return local;
  }

  int share_operands(const Node& old, Node& node) {
    const Shape domain = domain_of(old);
    const std::vector<Access*> accesses = accesses_of(node);
    std::set<int> found;
    for (size_t i = 0; i < old.operands.size(); ++i) {
      const NodeId operand = old.operands[i];
      if (!split_of(operand)) continue;
      found.insert(i < accesses.size() ? follow(*accesses[i], operand, domain, old.rank(), old)
                                       : *split_of(operand));
    }
    const int split = *found.begin();
    const auto runs_along = [&](const auto* kind) { return kind && kind->axis == split; };
    if (found.size() > 1 || runs_along(old.as<node::Concat>()) ||
        runs_along(old.as<node::Scan>()) || runs_along(old.as<node::Sort>())) {
      refuse(old);
    }
    for (size_t i = 0; i < old.operands.size(); ++i) {
      const NodeId operand = old.operands[i];
      if (i < accesses.size()) {
        *accesses[i] =
            localize(*accesses[i], domain, split, whole_[operand].shape, split_of(operand));
      } else {
        node.operands[i] = share_of(operand, split, old);
      }
    }
    return split;
  }

  /// Some axis of the updates must go row for row to some axis of the data.
  int share_scatter(const Node& old, Node& node) {
    Access& access = std::get<node::Scatter>(node.kind).access;
    const Shape& domain = whole_[old.operands[1]].shape;
    const auto allows = [&](NodeId id, int split) { return split_of(id).value_or(split) == split; };
    for (int split = 0; split < old.rank(); ++split) {
      for (int along = 0; along < std::ssize(domain); ++along) {
        if (!allows(old.operands[0], split) ||
            !std::ranges::all_of(std::span(old.operands).subspan(1),
                                 [&](NodeId id) { return allows(id, along); }) ||
            !share_.stays_in_row(access.coordinates[split], old.shape[split], domain, along)) {
          continue;
        }
        for (size_t i = 0; i < old.operands.size(); ++i)
          node.operands[i] = share_of(old.operands[i], i == 0 ? split : along, old);
        access = localize(access, domain, along, old.shape, split);
        return split;
      }
    }
    refuse(old);
  }

  /// A carried value is split from the start if any trip splits it. Gives the operands' splits.
  Splits share_loop(const Node& old, Node& node) {
    auto& loop = std::get<node::Loop>(node.kind);
    Splits splits;
    for (const NodeId operand : old.operands) splits.push_back(split_of(operand));
    for (bool has_grown = true; has_grown;) {
      Sharder body(*old.as<node::Loop>()->body, share_, splits);
      has_grown = false;
      for (int i = 0; i < loop.carried; ++i) {
        if (body.outputs[i] == splits[i]) continue;
        if (body.outputs[i] && splits[i]) refuse(old);
        NodeId& output = body.graph.outputs[i].node;
        if (splits[i]) {
          output = slice(body.graph, output, *splits[i]);
        } else {
          splits[i] = body.outputs[i];
          node.operands[i] = share_of(old.operands[i], *splits[i], old);
          has_grown = true;
        }
      }
      loop.body = std::make_shared<Graph>(std::move(body.graph));
    }
    return splits;
  }

  const Graph& whole_;
  const Share& share_;
  Splits splits_;
  NodeIds locals_;
  std::map<NodeId, Splits> carried_;  // by loop
};

/// Also finds the number of rows, which must be the same in every named input.
Splits split_inputs(const Graph& graph, const std::map<std::string, int64_t>& axes, int64_t& rows) {
  Splits splits;
  for (const auto& [name, id] : graph.inputs) {
    splits.emplace_back();
    if (!axes.contains(name)) continue;
    const Shape& shape = graph[id].shape;
    const int64_t split = axes.at(name);
    if (split >= std::ssize(shape) || !shape[split].is_constant())
      fail("--shard: input '{}' {} has no axis {} of a fixed size", name, to_string(shape), split);
    if (rows != 0 && rows != shape[split].constant())
      fail("--shard: input '{}' has {} slices, but another has {}", name, shape[split].constant(),
           rows);
    rows = shape[split].constant();
    splits.back() = static_cast<int>(split);
  }
  return splits;
}

/// A letter for each of the caller's ports, as docs/bundle-format.md has it.
std::string encode(const Splits& splits, const Graph& graph, int State::* side) {
  std::string letters;
  for (int port = 0; port < std::ssize(splits); ++port) {
    const auto state = std::ranges::find(graph.states, port, side);
    if (state == graph.states.end()) {
      letters += splits[port] ? static_cast<char>('a' + *splits[port]) : '-';
    } else if (splits[port]) {
      fail(
          "state '{}' would differ between devices, which is not supported\n"
          "  keep it as an input and an output, and shard that input",
          graph.inputs[state->input].name);
    }
  }
  return letters;
}

}  // namespace

void shard(Model& model, Program& program, int devices,
           const std::map<std::string, int64_t>& axes) {
  for (const auto& named : axes) {
    const auto has_it = [&](const Entry& entry) {
      return std::ranges::count(entry.graph.inputs, named.first, &Port::name) > 0;
    };
    if (std::ranges::none_of(model.entries, has_it))
      fail("--shard: the model has no input '{}'", named.first);
  }
  int64_t rows = 0;
  std::vector<Splits> inputs;
  for (const Entry& entry : model.entries) inputs.push_back(split_inputs(entry.graph, axes, rows));
  if (rows < devices) fail("--shard: {} slices are too few for {} devices", rows, devices);

  model.symbols.push_back({"ingot.device", 0, devices - 1});
  const Index device = model.symbol(static_cast<int>(model.symbols.size()) - 1);
  const int64_t each = rows / devices;
  const int64_t spare = rows % devices;  // the first devices take one more
  const Share share{rows, device * each + min(device, spare), each + clamp(spare - device, 0, 1)};
  std::string letters;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Graph& graph = model.entries[i].graph;
    Sharder sharder(graph, share, inputs[i]);
    letters += encode(inputs[i], graph, &State::input);
    letters += encode(sharder.outputs, graph, &State::output);
    graph = std::move(sharder.graph);
  }
  program.symbols = model.symbols;
  program.metadata["ingot.shard_axes"] = letters;
  program.metadata["ingot.shard_rows"] = std::to_string(rows);
}

}  // namespace ingot
