// Trial translations of the body show which extents change, and by how much. That gives each
// carried value a capacity. A wrong guess cannot pass unseen, since every update is checked against
// it.
#include <algorithm>
#include <cmath>

#include "aot/import/onnx/loop.h"
#include "aot/import/ops/conform.h"
#include "aot/import/ops/lengths.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/ragged.h"

namespace ingot::onnx {
namespace {

using namespace ops;

bool is_invariant(const Index& index, int first_inner_symbol) {
  return !index.uses(Variable::Kind::counter) && !uses_symbols_from(index, first_inner_symbol);
}

/// A value that the loop carries, or one of the results that it stacks.
struct Carried {
  enum class Kind : uint8_t { tensor, sequence, stacked };
  Kind kind;
  Value initial;  // absent while nothing has shown the shape of its elements
  Shape capacity;
  Dims axes;                       // that change
  std::optional<int> joined_axis;  // of a sequence
  bool grows_evenly = true;

  void start_as(Value value) {
    initial = value;
    capacity = value.shape();
  }

  /// As a tensor with nothing in it yet, to which a trip adds `first`.
  void start_empty(Value first, const Region& outer, int first_inner_symbol) {
    const auto varies = [&](const Index& x) { return !is_invariant(x, first_inner_symbol); };
    Shape shape = first.shape();
    if (const auto uneven = std::find_if(shape.begin() + 1, shape.end(), varies);
        uneven != shape.end() && kind == Kind::sequence) {
      joined_axis = uneven - shape.begin() - 1;
      shape.erase(shape.begin());
    }
    shape[joined_axis.value_or(0)] = 0;
    // The trips must agree with the first, and appending checks that they do.
    for (Index& extent : shape) {
      extent = extent.substitute([&](const Variable& v) {
        return v.is({Variable::Kind::counter, outer.depth}) ? std::optional<Index>(0)
                                                            : std::nullopt;
      });
    }
    if (std::ranges::any_of(shape, varies)) fail("the results of the trips differ in shape");
    start_as(full(outer.graph, first.dtype(), 0, shape));
  }

  /// Takes in one more way in which `next` differs from what is known. Says whether there was any.
  bool learn(Value next, const Region& outer, int first_inner_symbol) {
    // PyTorch starts from an empty vector, whatever rank is to follow.
    if (!initial || (initial.shape() == Shape{0} && next.rank() > 1)) {
      start_empty(next, outer, first_inner_symbol);
      return true;
    }
    // One axis at a time: a concatenation makes the others fit, once it has something to fit to.
    for (int i = 0; i < std::min(next.rank(), initial.rank()); ++i) {
      if (std::ranges::count(axes, i) > 0 || always_equal(next.extent(i), capacity[i])) continue;
      axes.push_back(i);
      capacity[i] = std::max({capacity[i].high(), next.extent(i).high(), int64_t{1}});
      return true;
    }
    return false;
  }

  Item as_item(Value value) const {
    return kind == Kind::sequence ? Item(PackedSequence{value, joined_axis}) : Item(value);
  }
};

/// One translation of the body, by what is known of the carried values so far.
struct Attempt {
  Attempt(Call& call, const LoopLimits& limits, const Index& trips,
          const std::vector<Carried>& carried)
      : first_symbol(call.scope().translation().sizes.next_symbol), body(call, trips, true) {
    Graph& graph = body.loop.body();
    const Value count = limits.trips ? iota(call.graph(), DType::i64, {}, trips) : limits.count;
    const Value starts = reshape(limits.condition, {});
    running = body.loop.carry(count ? starts & less(0, count) : starts);
    const Value trip = iota(graph, DType::i64, {}, body.loop.trip());
    Items inputs{trip, full(graph, DType::boolean, 1, limits.condition.shape())};
    for (const Carried& each : carried) {
      std::optional<Ragged>& own = ragged.emplace_back();
      if (each.initial)
        own.emplace(body.loop, body.region.sizes, each.initial, each.capacity, each.axes);
      if (each.kind != Carried::Kind::stacked)
        inputs.push_back(own ? each.as_item(own->current()) : Item::sequence_of({}));
    }
    const Items outputs = run_subgraph(call, call.subgraph("body"), body.region, inputs);
    for (size_t i = 0; i < carried.size(); ++i) {
      const Item& output = outputs[1 + i];
      if (carried[i].kind == Carried::Kind::tensor) {
        next.push_back(output.as_tensor());
      } else if (carried[i].kind == Carried::Kind::sequence) {
        next.push_back(output.as_packed().tensor);
      } else {
        next.push_back(ragged[i]
                           ? PackedSequence{ragged[i]->current()}.with(output.as_tensor()).tensor
                           : unsqueeze(output.as_tensor(), {0}));
      }
    }
    const Value condition = outputs[0].as_tensor();
    makes_all_trips = limits.always_starts(call) && limits.always_goes_on(body, condition);
    const Value goes_on = limits.heeds_condition ? reshape(condition, {}) : running;
    body.loop.update(running, count ? goes_on & less(trip + 1, body.loop.capture(count)) : goes_on);
  }

  int first_symbol;  // of those that the body defines
  Body body;
  Value running;
  std::vector<std::optional<Ragged>> ragged;
  Values next;
  bool makes_all_trips;
};

class ConditionalLoop {
 public:
  ConditionalLoop(Call& call, const LoopLimits& limits)
      : call_(call), limits_(limits), sizes_(call.scope().region().sizes), trips_(limits.trips) {
    for (const Item& item : call.items_from(2)) {
      Carried& each = carried_.emplace_back(item.is_sequence() ? Carried::Kind::sequence
                                                               : Carried::Kind::tensor);
      if (item.packed) each.joined_axis = item.packed->joined_axis;
      if (!item.sequence || !item.sequence->empty())
        each.start_as(item.is_sequence() ? item.as_packed().tensor : item.as_tensor());
    }
    const size_t outputs = call.subgraph("body").outputs.size();
    check_body_outputs(outputs, 1 + carried_.size());
    carried_.resize(outputs - 1, {Carried::Kind::stacked});
  }

  Items run(bool may_be_ragged) {
    const auto is_tensor = [](const Carried& each) { return each.kind == Carried::Kind::tensor; };
    if (!may_be_ragged && !std::ranges::all_of(carried_, is_tensor))
      fail("the loop has values that grow");
    for (bool is_learning = may_be_ragged; is_learning;) is_learning = learn_from_trial();
    Attempt last(call_, limits_, trips_.value_or(node::Loop::unbounded), carried_);
    for (size_t i = 0; i < carried_.size(); ++i) last.ragged[i]->update(last.next[i]);
    last.body.loop.finish();
    Items results;
    for (size_t i = 0; i < carried_.size(); ++i) {
      const Carried& each = carried_[i];
      Value result = last.makes_all_trips && each.grows_evenly
                         ? last.ragged[i]->result(each.capacity)
                         : last.ragged[i]->result(sizes_);
      if (trips_ && !limits_.trips) {
        result = require(
            result, ~last.body.loop.result(last.running),
            fmt::format("the loop has not ended within its limit of {} trips", trips_->high()));
      }
      results.push_back(each.as_item(result));
    }
    return results;
  }

 private:
  /// Says whether another trial is needed.
  bool learn_from_trial() {
    const Attempt trial(call_, limits_, trips_.value_or(node::Loop::unbounded), carried_);
    bool has_learnt = false;
    for (size_t i = 0; i < carried_.size(); ++i)
      has_learnt |= carried_[i].learn(trial.next[i], call_.scope().region(), trial.first_symbol);
    for (size_t i = 0; !has_learnt && i < carried_.size(); ++i)
      settle_capacity(carried_[i], trial.ragged[i]->current(), trial.next[i], trial.first_symbol);
    return has_learnt;
  }

  void settle_capacity(Carried& each, Value current, Value next, int first_symbol) {
    for (const int64_t i : each.axes) {
      const Index before = current.extent(i);
      const Index growth = next.extent(i) - before;
      const bool adds = !growth.uses(before.variables().at(0));
      const bool is_even = adds && is_invariant(growth, first_symbol) && growth.low() >= 0;
      each.grows_evenly = each.grows_evenly && is_even;
      if (adds) {
        const Index most = is_even ? growth : std::max<int64_t>(growth.high(), 0);
        each.capacity[i] = each.initial.extent(i) + product(bounded_trips(), most);
      } else if (next.extent(i).high() > each.capacity[i].high()) {
        each.capacity[i] = sizes_.limit(HUGE_VAL);
      }
    }
  }

  Index bounded_trips() {
    if (!trips_) {
      const double bound = limits_.count ? sizes_.range_of(limits_.count).high : HUGE_VAL;
      trips_ = std::max<int64_t>(sizes_.limit(bound, limits_.count), 0);
    }
    return *trips_;
  }

  Call& call_;
  const LoopLimits& limits_;
  Sizes& sizes_;
  std::optional<Index> trips_;
  std::vector<Carried> carried_;
};

}  // namespace

Items conditional_loop(Call& call, const LoopLimits& limits, bool may_be_ragged) {
  return ConditionalLoop(call, limits).run(may_be_ragged);
}

}  // namespace ingot::onnx
