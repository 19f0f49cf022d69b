// Online softmax for the queries of one GPU thread, carried through a loop over the keys. Long sums
// are blocked and compensated.
#pragma once

#include <functional>

#include "passes/schedule/writer/reduction.h"

namespace ingot::gpu {

class OnlineSoftmax {
 public:
  /// There is a maximum for each query, over all keys so far, and a denominator over this thread's.
  struct State {
    Values sums;
    Values running_max;
    Values denominators;
  };

  /// `zeros` are the sums at the start. They belong to the queries in turn, `run` at a time, and a
  /// step makes `additions` to each.
  OnlineSoftmax(KernelWriter& writer, Values zeros, int queries, int run, Summation summation,
                int64_t additions);

  /// The values that the loop carries: at its start, and after step `number`.
  Values initial() const;
  Values step(const Index& number, const Values& carried,
              const std::function<State(State)>& take_keys) const;
  State result(const Values& carried) const;

  /// Takes in vectors of logits, which belong to the queries in turn, and gives their exponentials
  /// for the caller to add to the sums. `among_threads` joins the maxima of threads that share the
  /// queries.
  Values exponentials(const Values& logits, State& state,
                      const std::function<Values(const Values&)>& among_threads) const;

 private:
  State unpack(const Values& all) const;
  static Values pack(const State& state);
  Value across_lanes(Op op, Value vector) const;
  /// Scales down what was summed under lower maxima.
  void rescale(State& state, const Values& running_max) const;
  /// The partials are the state of the current block of keys, and the totals that of those before.
  CompensatedSums carry(const CompensatedSums& states) const;

  KernelWriter& w_;
  Values zeros_;
  int queries_;
  int run_;
  Summation summation_;
  int64_t additions_;
};

}  // namespace ingot::gpu
