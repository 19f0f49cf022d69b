// Runs a chain of groups row by row in one kernel, so that the tensors between them never leave a
// worker's cache, and never exist whole: expansion, depthwise convolution and projection; or a
// convolution and its pooling. Each stage's code is that of an
// ordinary generator. A worker computes a row twice only where its share of the rows begins.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "passes/schedule/cpu/row_slice.h"
#include "passes/schedule/writer/generator.h"

namespace ingot::cpu {

struct Stage {
  std::shared_ptr<const RowSlice> slice;
  Candidate generator;
};
/// First stage first. All but that one read a ring.
using RowPipeline = std::vector<Stage>;

inline constexpr size_t most_stages = 8;

/// `problem` is `whole`, or one row of it.
using Chooser = std::function<Candidate(const Problem& problem, const Problem& whole)>;

/// The best pipeline that ends with the last problem of `chain`, where each problem's result is
/// read by the next alone. It is empty if none pays; with `is_forced`, only if none is possible.
RowPipeline plan_row_pipeline(std::span<const Problem> chain, const Chooser& choose,
                              bool is_forced);

/// `writer` is that of the last stage's whole problem, over `buffers`.
void write_row_pipeline(KernelWriter& writer, const RowPipeline& pipeline,
                        std::vector<Buffer>& buffers);

}  // namespace ingot::cpu
