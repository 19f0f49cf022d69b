#include "aot/import/source/entries.h"

#include <algorithm>

namespace ingot {
namespace {

using Inputs = std::vector<DeclaredInput>;

bool has_input(const Inputs& inputs, const std::string& name) {
  return std::ranges::count(inputs, name, &DeclaredInput::name) > 0;
}

bool has_dim(const Inputs& inputs, const std::string& name) {
  return std::ranges::any_of(inputs, [&](const DeclaredInput& input) {
    return input.dims && std::ranges::count(*input.dims, name, &DeclaredDim::name) > 0;
  });
}

}  // namespace

std::vector<std::vector<ResolvedInput>> resolve_entries(const std::vector<Inputs>& entries,
                                                        const ImportOptions& options,
                                                        Model& model) {
  std::vector<std::vector<ResolvedInput>> resolved;
  for (const Inputs& inputs : entries) {
    // A name that no entry point has stays, to be reported.
    const auto drop_foreign = [&](auto& named, bool (*has)(const Inputs&, const std::string&)) {
      std::erase_if(named, [&](const auto& option) {
        const auto has_it = [&](const Inputs& other) { return has(other, option.first); };
        return !has_it(inputs) && std::ranges::any_of(entries, has_it);
      });
    };
    ImportOptions own = options;
    drop_foreign(own.shapes, has_input);
    drop_foreign(own.bindings, has_input);
    drop_foreign(own.dims, has_dim);
    if (!resolved.empty()) own.examples.clear();
    resolved.push_back(resolve_inputs(inputs, own, model));
  }
  return resolved;
}

}  // namespace ingot
