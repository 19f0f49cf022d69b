#include "aot/import/onnx/subgraph.h"

namespace ingot::onnx {

Items run_subgraph(Call& call, const GraphProto& proto, Region& region, const Items& inputs) {
  Scope scope(call.scope(), proto, region);
  scope.define_inputs(inputs);
  return scope.run();
}

Values tensors_of(const Items& items) {
  Values values;
  for (const Item& item : items) values.push_back(item.as_tensor());
  return values;
}

void check_body_outputs(size_t outputs, size_t carried) {
  if (outputs < carried) fail("the body gives {} results, but {} are carried", outputs, carried);
}

Body::Body(Call& call, const Index& trips, bool conditional)
    : call(call),
      loop(call.graph(), trips, call.scope().region().depth, conditional),
      region(call.scope().region(), loop) {}

Values Body::run(const GraphProto& proto, const Values& inputs) {
  return tensors_of(run_subgraph(call, proto, region, {inputs.begin(), inputs.end()}));
}

Values Body::finish(const Values& carried) {
  loop.finish();
  Values results;
  for (const Value each : carried) results.push_back(loop.result(each));
  return results;
}

}  // namespace ingot::onnx
