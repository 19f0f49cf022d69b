// What the operators with subgraphs share.
#pragma once

#include "aot/import/onnx/call.h"

namespace ingot::onnx {

/// Translates a subgraph of the call's node into `region`, and gives its outputs.
Items run_subgraph(Call& call, const GraphProto& proto, Region& region, const Items& inputs);
Values tensors_of(const Items& items);
void check_body_outputs(size_t outputs, size_t carried);

/// A Loop node under construction, into whose body subgraphs are translated.
struct Body {
  Body(Call& call, const Index& trips, bool conditional);

  Values run(const GraphProto& proto, const Values& inputs);
  Values finish(const Values& carried);

  Call& call;
  ops::LoopBuilder loop;
  Region region;
};

}  // namespace ingot::onnx
