#include "passes/legalize/expand.h"

#include "ir/attention.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify.h"

namespace ingot {

Graph expand_unaccepted(const Graph& graph, const Accepts& accepts) {
  bool has_expanded = false;
  const Graph expanded = rewrite(graph, [&](Graph& result, Node node, NodeId) {
    rewrite_body(node, [&](const Graph& body) { return expand_unaccepted(body, accepts); });
    if (!node.is<node::Attention>() || accepts(result, node)) return result.add(std::move(node));
    has_expanded = true;
    return add_expanded(result, node);
  });
  return has_expanded ? simplify(expanded) : expanded;
}

}  // namespace ingot
