#include "aot/import/onnx/scope.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "aot/import/onnx/operators.h"
#include "aot/import/ops/limits.h"
#include "aot/import/ops/movement.h"
#include "aot/import/source/model_limits.h"

namespace ingot::onnx {
namespace {

using Names = std::vector<std::string_view>;

Names reads_of(const NodeProto& node);

/// What a subgraph reads from outside. Its own names hide those of the graphs around it.
Names captures_of(const GraphProto& graph) {
  std::set<std::string_view> own;
  for (const ValueInfoProto& input : graph.inputs) own.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) own.insert(name);
  Names captures;
  const auto read = [&](std::string_view name) {
    if (!own.contains(name)) captures.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) {
    std::ranges::for_each(reads_of(node), read);
    own.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const ValueInfoProto& output : graph.outputs) read(output.name);
  return captures;
}

/// The names that a node reads, in its subgraphs too.
Names reads_of(const NodeProto& node) {
  Names names(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph)
      std::ranges::copy(captures_of(*attribute.graph), std::back_inserter(names));
  }
  return names;
}

Item capture(ops::LoopBuilder& loop, const Item& outer) {
  if (outer.packed)
    return PackedSequence{loop.capture(outer.packed->tensor), outer.packed->joined_axis};
  if (!outer.sequence) return outer.is_present() ? Item(loop.capture(outer.as_tensor())) : Item();
  Values elements;
  for (const Value element : *outer.sequence) elements.push_back(loop.capture(element));
  return Item::sequence_of(elements);
}

}  // namespace

void drop_unused_nodes(GraphProto& graph) {
  std::map<std::string_view, const NodeProto*> producers;
  for (const NodeProto& node : graph.nodes) {
    for (const std::string& output : node.outputs) producers.emplace(output, &node);
  }
  producers.erase("");
  std::set<const NodeProto*> used;
  Names pending;
  for (const ValueInfoProto& output : graph.outputs) pending.push_back(output.name);
  while (!pending.empty()) {
    const auto producer = producers.find(pending.back());
    pending.pop_back();
    if (producer != producers.end() && used.insert(producer->second).second)
      std::ranges::copy(reads_of(*producer->second), std::back_inserter(pending));
  }
  std::vector<NodeProto> nodes;
  for (const NodeProto* node : used) nodes.push_back(*node);
  graph.nodes = std::move(nodes);
}

Item Item::sequence_of(Values elements) {
  if (std::ssize(elements) > limits::parts)
    fail("a sequence is above the limit of {} elements", limits::parts);
  Item item;
  item.sequence = std::move(elements);
  return item;
}

Value Item::as_tensor() const {
  if (!tensor)
    fail("a tensor is needed, not {}", is_sequence() ? "a sequence" : "an empty optional");
  return tensor;
}

PackedSequence Item::as_packed() const {
  if (!is_sequence()) fail("a sequence is needed");
  return packed ? *packed : PackedSequence::of(*sequence);
}

PackedSequence PackedSequence::of(const Values& elements, std::optional<int> joined_axis) {
  return {joined_axis ? ops::concat(elements, *joined_axis) : ops::stack(elements, 0), joined_axis};
}

PackedSequence PackedSequence::with(Value element) const {
  return {ops::concat({tensor, of({element}, joined_axis).tensor}, joined_axis.value_or(0)),
          joined_axis};
}

Scope::Scope(Translation& translation, Region& region)
    : translation_(translation),
      region_(region),
      proto_(translation.model.graph),
      opsets_(&translation.model.opsets) {}

Scope::Scope(Scope& parent, const GraphProto& proto, Region& region)
    : translation_(parent.translation_),
      region_(region),
      proto_(proto),
      parent_(&parent),
      opsets_(parent.opsets_),
      function_attributes_(parent.function_attributes_),
      prefix_(parent.prefix_),
      nesting_(parent.nesting_ + 1) {
  if (nesting_ > limits::nesting)
    fail("subgraphs and functions nest deeper than the limit of {}", limits::nesting);
}

void Scope::define_inputs(const Items& items) {
  if (items.size() != proto_.inputs.size()) {
    fail("the subgraph takes {} inputs, but is given {}", proto_.inputs.size(), items.size());
  }
  for (size_t i = 0; i < items.size(); ++i) define(proto_.inputs[i].name, items[i]);
}

Item Scope::find(const std::string& name) {
  if (name.empty()) return {};
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  if (const auto found = proto_.initializers.find(name); found != proto_.initializers.end()) {
    return names_[name] =
               Value(region_.graph, translation_.tensors.add(region_.graph, found->second));
  }
  if (!parent_) fail("nothing computes '{}'", name);
  const Item outer = parent_->find(name);
  return &parent_->region_ == &region_ ? outer : capture(*region_.loop, outer);
}

bool Scope::sees(const std::string& name) const {
  return names_.contains(name) || proto_.initializers.contains(name) ||
         (parent_ != nullptr && parent_->sees(name));
}

/// Depth first, so a file whose nodes are out of order is fine; otherwise in the file's order.
std::vector<const NodeProto*> Scope::needed_nodes() const {
  std::map<std::string_view, const NodeProto*> producers;
  for (const NodeProto& node : proto_.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty() && !producers.emplace(output, &node).second)
        fail("two nodes compute '{}'", output);
    }
  }
  std::vector<const NodeProto*> order;
  std::vector<bool> seen(proto_.nodes.size());
  std::vector<std::pair<const NodeProto*, bool>> pending;  // and whether its operands are placed
  const auto visit = [&](std::string_view name) {
    if (const auto found = producers.find(name); found != producers.end())
      pending.emplace_back(found->second, false);
  };
  for (size_t i = proto_.outputs.size(); i-- > 0;) visit(proto_.outputs[i].name);
  bool is_sorted = true;
  while (!pending.empty()) {
    const auto [node, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) order.push_back(node);
    if (seen[node - proto_.nodes.data()]) continue;
    seen[node - proto_.nodes.data()] = true;
    pending.emplace_back(node, true);
    const size_t first = pending.size();
    for (const std::string_view name : reads_of(*node)) {
      // A name that this graph computes only later still has the meaning that it came in with.
      const auto producer = producers.find(name);
      if (producer != producers.end() && (producer->second < node || !sees(std::string(name))))
        visit(name);
    }
    for (size_t i = first; i < pending.size(); ++i)
      is_sorted = is_sorted && pending[i].first <= node;
  }
  if (is_sorted) std::ranges::sort(order);
  return order;
}

Items Scope::run() {
  const std::string caller = region_.graph.source;
  std::set<std::string_view> refused;
  for (const NodeProto* node : needed_nodes()) translate_or_note(*node, refused);
  if (!refused.empty()) return {};
  region_.graph.source = caller;
  Items outputs;
  for (const ValueInfoProto& output : proto_.outputs) outputs.push_back(find(output.name));
  return outputs;
}

void Scope::translate_or_note(const NodeProto& node, std::set<std::string_view>& refused) {
  constexpr size_t most_problems = 10;
  std::vector<NeedsValues>& problems = translation_.problems;
  const auto note = [&](const Error& error, const std::vector<int>& ports) {
    const std::string message =
        fmt::format("node '{}' ({}): {}", display_name(node), qualified_name(node), error.what());
    if (!is_outermost() && ports.empty()) throw Error(message);
    if (!is_outermost()) throw NeedsValues(message, ports);
    const auto has_same_cause = [&](const Error& earlier) {
      return std::string_view(earlier.what()).ends_with(error.what());
    };
    if (!ports.empty() || std::ranges::none_of(problems, has_same_cause))
      problems.emplace_back(message, ports);
  };
  const auto is_refused = [&](std::string_view name) { return refused.contains(name); };
  try {
    if (refused.empty() ||
        (problems.size() < most_problems && std::ranges::none_of(reads_of(node), is_refused)))
      return translate(node);
  } catch (const NeedsValues& error) {
    note(error, error.ports);
  } catch (const Error& error) {
    note(error, {});
  }
  refused.insert(node.outputs.begin(), node.outputs.end());
  refused.erase("");
}

void Scope::translate(const NodeProto& node) {
  if (++translation_.nodes_translated > limits::nodes)
    fail("the model grows beyond the limit of {} nodes", limits::nodes);
  region_.graph.source = prefix_ + display_name(node);
  Items inputs;
  for (const std::string& name : node.inputs) {
    inputs.push_back(find(name));
    if (inputs.back().tensor) check_limits(inputs.back().tensor);
  }
  Items results = build(node, std::move(inputs));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) fail("output {}, '{}', is not supported", i, node.outputs[i]);
    settle(results[i]);
    define(node.outputs[i], std::move(results[i]));
  }
}

Items Scope::build(const NodeProto& node, Items inputs) {
  Attributes attributes;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute;
    } else if (function_attributes_ && function_attributes_->contains(attribute.reference)) {
      attributes[attribute.name] = function_attributes_->at(attribute.reference);
    }
  }
  const auto& functions = translation_.model.functions;
  if (const auto function = functions.find(qualified_name(node)); function != functions.end()) {
    return call_function(function->second, std::move(inputs), std::move(attributes));
  }
  const Operator* found = find_operator(node);
  if (!found) fail("the operator is not supported");
  const auto own = opsets_->find(node.domain);
  const auto models = translation_.model.opsets.find(node.domain);
  if (own == opsets_->end() && models == translation_.model.opsets.end() && node.domain.empty()) {
    fail("the model does not say which opset it uses");
  }
  const int64_t opset = own != opsets_->end()                       ? own->second
                        : models != translation_.model.opsets.end() ? models->second
                                                                    : 1;
  Call call(*this, node, opset, std::move(inputs), std::move(attributes));
  Items results = found->build(call).items;
  for (Item& result : results) {
    if (result.tensor) result.tensor = call.under_demands(result.tensor);
  }
  return results;
}

Items Scope::call_function(const FunctionProto& function, Items inputs, Attributes attributes) {
  for (const AttributeProto& attribute : function.defaults)
    attributes.try_emplace(attribute.name, &attribute);
  Scope body(*this, function.body, region_);
  body.parent_ = nullptr;
  body.opsets_ = &function.opsets;
  body.function_attributes_ = &attributes;
  body.prefix_ = region_.graph.source + "/";
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  body.define_inputs(inputs);
  return body.run();
}

/// Shape arithmetic whose result turns out not to vary becomes a constant, which later passes could
/// not tell.
void Scope::settle(Item& item) {
  if (!item.tensor) return;
  check_limits(item.tensor);
  item.tensor = region_.sizes.with_short_lengths(item.tensor);
  const NodeId id = item.tensor.id();
  const bool may_vary = translation_.has_symbols || translation_.sizes.has_symbols();
  if (!may_vary || is_float(item.tensor.dtype()) || region_.folder.is_constant(id)) return;
  if (const std::optional<Tensor> known = region_.folder.tensor(id))
    item.tensor = ops::constant(region_.graph, *known);
}

}  // namespace ingot::onnx
