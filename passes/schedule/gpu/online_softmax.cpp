#include "passes/schedule/gpu/online_softmax.h"

#include <cmath>

#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/writer/attention.h"

namespace ingot::gpu {

OnlineSoftmax::OnlineSoftmax(KernelWriter& writer, Values zeros, int queries, int run,
                             Summation summation, int64_t additions)
    : w_(writer),
      zeros_(std::move(zeros)),
      queries_(queries),
      run_(run),
      summation_(summation),
      additions_(additions) {}

OnlineSoftmax::State OnlineSoftmax::unpack(const Values& all) const {
  const auto maxima = all.begin() + std::ssize(zeros_);
  return {{all.begin(), maxima}, {maxima, maxima + queries_}, {maxima + queries_, all.end()}};
}

Values OnlineSoftmax::pack(const State& state) {
  Values all = state.sums;
  all.insert(all.end(), state.running_max.begin(), state.running_max.end());
  all.insert(all.end(), state.denominators.begin(), state.denominators.end());
  return all;
}

Values OnlineSoftmax::initial() const {
  const auto each = [&](double x) {
    return Values(queries_, w_.b.literal(Scalar::of(DType::f32, x)));
  };
  const Values nothing = pack({zeros_, each(-INFINITY), each(0)});
  return summation_.is_blocked() ? CompensatedSums{nothing, nothing}.all() : nothing;
}

Values OnlineSoftmax::step(const Index& number, const Values& carried,
                           const std::function<State(State)>& take_keys) const {
  if (!summation_.is_blocked()) return pack(take_keys(unpack(carried)));
  CompensatedSums states = CompensatedSums::of(carried);
  states.partials = pack(take_keys(unpack(states.partials)));
  return w_.b.branch(
      summation_.ends_block(w_.b, number, additions_), [&] { return carry(states).all(); },
      [&] { return states.all(); });
}

OnlineSoftmax::State OnlineSoftmax::result(const Values& carried) const {
  return unpack(summation_.is_blocked() ? carry(CompensatedSums::of(carried)).totals : carried);
}

CompensatedSums OnlineSoftmax::carry(const CompensatedSums& states) const {
  const State current = unpack(states.partials);
  State earlier = unpack(states.totals);
  rescale(earlier, current.running_max);
  const CompensatedSums sums = CompensatedSums{current.sums, earlier.sums}.carried(w_);
  const CompensatedSums denominators =
      CompensatedSums{current.denominators, earlier.denominators}.carried(w_);
  return {pack({sums.partials, current.running_max, denominators.partials}),
          pack({sums.totals, current.running_max, denominators.totals})};
}

Values OnlineSoftmax::exponentials(
    const Values& logits, State& state,
    const std::function<Values(const Values&)>& among_threads) const {
  Values maxima = state.running_max;
  for (size_t i = 0; i < logits.size(); ++i) {
    Value& maximum = maxima[i % queries_];
    maximum = w_.apply(Op::max, {across_lanes(Op::max, logits[i]), maximum});
  }
  rescale(state, among_threads(maxima));
  Values result;
  for (size_t i = 0; i < logits.size(); ++i) {
    result.push_back(exp_below(w_, logits[i], state.running_max[i % queries_]));
    Value& denominator = state.denominators[i % queries_];
    denominator = w_.apply(Op::add, {denominator, across_lanes(Op::add, result.back())});
  }
  return result;
}

Value OnlineSoftmax::across_lanes(Op op, Value vector) const {
  return join_lanes(w_.b, {vector}, 1, [&](const Values& low, const Values& high) {
    return Values{w_.apply(op, {low[0], high[0]})};
  })[0];
}

void OnlineSoftmax::rescale(State& state, const Values& running_max) const {
  Values scales;
  for (int i = 0; i < queries_; ++i)
    scales.push_back(exp_below(w_, state.running_max[i], running_max[i]));
  const auto scale = [&](Value& value, size_t query) {
    const bool is_still_zero = w_.b.as_literal(value).has_value();
    if (!is_still_zero) value = w_.apply(Op::multiply, {value, scales[query]});
  };
  for (size_t i = 0; i < state.sums.size(); ++i) scale(state.sums[i], i / run_ % queries_);
  for (int i = 0; i < queries_; ++i) scale(state.denominators[i], i);
  state.running_max = running_max;
}

}  // namespace ingot::gpu
