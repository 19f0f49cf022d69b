// The status word of a `while` loop, whose two billion trips are too many to make in a test.
#include "passes/graph/status.h"

#include <doctest/doctest.h>

#include "aot/import/ops/loop.h"
#include "ir/evaluate.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

using namespace ops;

Graph counting_up_to_its_input() {
  Graph graph;
  const Value end(graph, graph.input("end", DType::i32, {}));
  graph.source = "count";
  LoopBuilder loop(graph, node::Loop::unbounded, 0, true);
  const Value running = loop.carry(full(graph, DType::boolean, 1));
  const Value count = loop.carry(full(graph, DType::i32, 0));
  loop.update(count, count + 1);
  loop.update(running, less(count + 1, loop.capture(end)));
  loop.finish();
  graph.output("count", loop.result(count).id());
  return graph;
}

TEST_CASE("a while loop that reaches its bound unfinished sets the status") {
  std::vector<std::string> failures;
  const Graph graph = rewrite(compute_status(counting_up_to_its_input(), failures),
                              [](Graph& result, Node node, NodeId) {
                                if (auto* loop = std::get_if<node::Loop>(&node.kind))
                                  loop->trips = 100;
                                return result.add(std::move(node));
                              });
  const auto status_after = [&](int64_t end, int64_t before) {
    const std::vector inputs{Tensor::of_integers(DType::i32, {}, Dims{end}),
                             Tensor::of_integers(DType::i32, {}, Dims{before})};
    return evaluate(graph, inputs).back().at(0).as_integer();
  };
  CHECK(status_after(100, 0) == 0);
  CHECK(status_after(101, 0) == 1);
  CHECK(status_after(101, 7) == 7);
  CHECK(failures ==
        std::vector<std::string>{"node 'count': the loop has not ended after 2147483647 trips"});
}

}  // namespace
}  // namespace ingot
