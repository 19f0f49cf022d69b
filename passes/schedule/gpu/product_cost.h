// Counts what a tiling of a GEMM does, and the registers that it takes.
#pragma once

#include "passes/schedule/gpu/machine.h"
#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

class ProductCost {
 public:
  ProductCost(const Problem& problem, const Product& product);

  Estimate estimate(const Tiling& t) const;
  int64_t registers(const Tiling& t) const;
  /// The vectors of a side that each thread moves in a step.
  int64_t pieces(const Tiling& t, const Product::Side& side, int outer) const;

 private:
  void add_start(Estimate& e, const Tiling& t, const Occupancy& occupancy, double prefetched) const;
  void add_work(Estimate& e, const Tiling& t, double prefetched) const;
  void add_latency(Estimate& e, const Tiling& t) const;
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
