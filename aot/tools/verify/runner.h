// One compiled variant, called as the evaluator is: states are ordinary inputs and outputs.
#pragma once

#include <vector>

#include "aot/compile/compile.h"
#include "aot/session/session.h"

namespace ingot {

class Runner {
 public:
  /// Working memory is filled with NaNs before each call.
  Runner(const Model& model, CompileOptions options, const Target& target, SessionOptions session);

  /// A tensor for each of the entry's input ports, and one for each output port. `symbols` may be
  /// left empty if the inputs' shapes give them.
  std::vector<Tensor> run(int entry, const std::vector<Tensor>& inputs,
                          const std::vector<int64_t>& symbols = {}, bool heeds_checks = true);
  /// The target, and the device unless that is the CPU.
  std::string name() const;

 private:
  struct Ports {
    std::vector<State> states;
    std::vector<StateInfo> infos;  // of each of them
    size_t outputs;
  };

  std::vector<Ports> entries_;
  std::vector<Symbol> symbols_;
  std::unique_ptr<Session> session_;
};

/// An output cannot have a size that the data decides. Such a tensor is padded with zeros to its
/// capacity, and any other is returned as it is.
NodeId add_padding_for_output(Graph& graph, NodeId id);

}  // namespace ingot
