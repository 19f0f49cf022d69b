// Runs a model again with the result of each of its nodes made an output, to find where an error
// begins.
#pragma once

#include <string>
#include <vector>

#include "aot/tools/verify/judge.h"
#include "aot/tools/verify/runner.h"

namespace ingot {

class NodeResults {
 public:
  /// `unquantized` is the graph as it was before --weights or --precision int8 changed it, or null.
  NodeResults(const Model& model, const Graph* unquantized, const StoredCall& call,
              const CompileOptions& compiling, const Target& target, const SessionOptions& session);

  /// A line about the first node that is not what the evaluator gives. Empty if there is none.
  std::string first_wrong(const Standard& standard) const;
  /// The same for the first that quantization moves by more than `tolerance`.
  std::string first_moved(double tolerance) const;
  /// A line for each node.
  std::string table() const;

 private:
  const std::string& name_of(size_t output) const;
  std::string advice_on_overflow(size_t output) const;

  const StoredCall& call_;
  Graph graph_;
  std::vector<Tensor> actual_;
  std::vector<Tensor> expected_;
  std::vector<std::optional<Tensor>> unquantized_;  // empty unless the model was quantized
};

}  // namespace ingot
