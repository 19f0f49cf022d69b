// What a tiling of attention takes: registers, and time.
#pragma once

#include "passes/schedule/gpu/attention.h"
#include "passes/schedule/gpu/machine.h"

namespace ingot::gpu {

class AttentionCost {
 public:
  AttentionCost(const GpuTraits& gpu, const Attention& attention)
      : gpu_(gpu), a_(attention), p_(attention.values) {}

  int64_t registers(const Tiling& t) const;
  Estimate estimate(const Tiling& t) const;

 private:
  /// For when the blocks visit this many keys.
  Estimate estimate(Tiling t, int64_t keys) const;
  void add_work(Estimate& e, const Tiling& t, double steps, int64_t keys) const;
  void add_latency(Estimate& e, const Tiling& t, double steps) const;

  /// The elements of keys and of values that a thread moves in a step, each weighed by `weight`.
  double moves(const Tiling& t, double (*weight)(const Product::Side&)) const;
  // Of one thread in one step.
  double shared_loads(const Tiling& t) const;
  double product_instructions(const Tiling& t) const;
  double step_instructions(const Tiling& t) const;
  double end_instructions(const Tiling& t) const;

  const GpuTraits& gpu_;
  const Attention& a_;
  const Product& p_;
};

}  // namespace ingot::gpu
