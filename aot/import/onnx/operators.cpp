#include "aot/import/onnx/operators.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "aot/import/onnx/importer.h"
#include "aot/import/source/model_limits.h"

namespace ingot::onnx {
namespace {

const std::map<std::string_view, const Operator*>& operators_by_name() {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> all;
    for (const Operators family :
         {elementwise_operators(), movement_operators(), indexing_operators(),
          reduction_operators(), layer_operators(), quantization_operators(),
          resampling_operators(), control_operators(), loop_operators(), selection_operators(),
          sequence_operators(), recurrent_operators(), attention_operators(), signal_operators(),
          fused_operators(), random_operators(), classical_operators(), tree_operators()}) {
      for (const Operator& each : family)
        expect(all.emplace(each.name, &each).second, "an operator is listed once");
    }
    return all;
  }();
  return table;
}

bool takes_attribute(const Operator& op, const std::string& name) {
  // Opset 1 has a hint for memory reuse, and tools mark their own notes with an underscore.
  return name == "consumed_inputs" || name.starts_with('_') ||
         fmt::format(" {} ", op.attributes).find(" " + name + " ") != std::string::npos;
}

/// Finds what is not supported in all that the model's graph can reach.
class Survey {
 public:
  explicit Survey(const ModelProto& model) : model_(model) {
    for (pending_.push_back(&model.graph); !pending_.empty();) {
      const GraphProto* graph = pending_.back();
      pending_.pop_back();
      if (!seen_.insert(graph).second) continue;
      for (const NodeProto& node : graph->nodes) visit(node);
    }
  }

  /// Node names, by what they lack.
  std::map<std::string, std::vector<std::string>> unsupported;

 private:
  void visit(const NodeProto& node) {
    const std::string name = qualified_name(node);
    const auto function = model_.functions.find(name);
    const bool is_function = function != model_.functions.end();
    const Operator* op = is_function ? nullptr : find_operator(node);
    if (is_function) pending_.push_back(&function->second.body);
    if (!is_function && !op) unsupported[name].push_back(display_name(node));
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) pending_.push_back(attribute.graph.get());
      if (op && !takes_attribute(*op, attribute.name)) {
        unsupported[fmt::format("{} with attribute '{}'", name, attribute.name)].push_back(
            display_name(node));
      }
    }
  }

  const ModelProto& model_;
  std::vector<const GraphProto*> pending_;
  std::set<const GraphProto*> seen_;
};

}  // namespace

const Operator* find_operator(const NodeProto& node) {
  const auto found = operators_by_name().find(qualified_name(node));
  return found == operators_by_name().end() ? nullptr : found->second;
}

void check_supported(const ModelProto& model) {
  if (const auto opset = model.opsets.find("");
      opset != model.opsets.end() && (opset->second > newest_opset || opset->second < 1)) {
    fail("the model uses opset {}, and Ingot knows 1 to {}\n  export it with one of those",
         opset->second, newest_opset);
  }
  Survey survey(model);
  if (survey.unsupported.empty()) return;
  constexpr size_t most_named = 20;
  std::string message = "the model uses operators that are not supported:";
  for (auto& [what, nodes] : survey.unsupported) {
    const size_t count = nodes.size();
    nodes.resize(std::min(count, most_named));
    message +=
        fmt::format("\n  {}: node{} '{}'", what, count == 1 ? "" : "s", fmt::join(nodes, "', '"));
    if (count > most_named) message += fmt::format(" and {} more", count - most_named);
  }
  throw Error(message);
}

std::string operator_table() {
  std::string page = fmt::format(
      "# ONNX operators\n\n"
      "Ingot imports these {} operators, at opsets 1 to {}. [ONNX models](onnx.md) explains the\n"
      "restrictions. `ingot operators` writes this page.\n\n"
      "| Operator | Restriction |\n|---|---|\n",
      operators_by_name().size(), newest_opset);
  for (const auto& [name, op] : operators_by_name())
    page += fmt::format("| {} | {} |\n", name, op->restriction);
  return page;
}

}  // namespace ingot::onnx
