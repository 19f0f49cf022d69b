// Runs a model again with the result of each of its nodes made an output, to find where an error
// begins.
#pragma once

#include <string>
#include <vector>

#include "aot/tools/verify/judge.h"
#include "aot/tools/verify/runner.h"

namespace ingot {

/// A graph as it was before --weights, --precision int8 or --integer-io changed it, and a call's
/// inputs as it takes them.
struct Unquantized {
  const Graph& graph;
  StoredCall call;
};

class NodeResults {
 public:
  NodeResults(const Model& model, const std::optional<Unquantized>& unquantized,
              const StoredCall& call, const CompileOptions& compiling, const Target& target,
              const SessionOptions& session);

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
