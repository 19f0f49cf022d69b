// Estimates what a tiling of a product takes: time on the busiest compute unit, and registers.
#pragma once

#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

class ProductCost {
 public:
  ProductCost(const Problem& problem, const Product& product);

  double cycles(const Tiling& t) const;
  int64_t registers(const Tiling& t) const;
  /// The vectors of a side that each thread moves in a step.
  int64_t pieces(const Tiling& t, const Product::Side& side, int outer) const;

 private:
  double late_start(const Tiling& t) const;
  double work(const Tiling& t, double early) const;
  double latency(const Tiling& t) const;
  double move_instructions(const Tiling& t) const;
  double step_instructions(const Tiling& t) const;
  double stored_vectors(const Tiling& t) const;
  double end_instructions(const Tiling& t) const;

  const GpuTraits& gpu_;
  const Product& p_;
  int operations_;
  double traffic_;  // in bytes
};

}  // namespace ingot::gpu
