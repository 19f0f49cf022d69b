#include "aot/tools/run/verify_bundle.h"

#include <algorithm>
#include <functional>

#include "aot/bundle/notes.h"
#include "aot/session/compare.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view count_suffix = ".count";

/// A bundle does not say how its products round, so only the output's own type can tell.
double default_tolerance(DType dtype) {
  return dtype == DType::bf16 ? 8e-2 : dtype == DType::f16 ? 1e-2 : 1e-3;
}

/// An output whose size the data decides may be stored at its true size. It is then cut to that, if
/// its counts agree. The bundle does not say which axes they are for.
Tensor cut_to_counts(Tensor output, const Dims& counts, const Dims& stored) {
  if (!std::ranges::equal(stored, output.shape, std::less_equal())) return output;
  auto next = counts.begin();
  for (size_t axis = 0; axis < stored.size(); ++axis) {
    if (stored[axis] == output.shape[axis]) continue;
    // Counts that fill their axes are passed over, and one that is wrong is left to show.
    const auto found = std::find(next, counts.end(), stored[axis]);
    if (found != counts.end()) next = found;
    if (next != counts.end()) output.shape[axis] = std::min(output.shape[axis], *next++);
  }
  return output;
}

/// The worst error, and a line for each output that is wrong.
Comparison check_data_set(Session& session, const VerifyBundleOptions& options,
                          const fs::path& set) {
  const std::vector<std::string> names = names_of(session.outputs(entry_of(session, options.run)));
  const auto stored = match_names(names, open_data_set(set, "output"), "output");
  const auto position_of = [&](const std::string& name) -> size_t {
    return std::ranges::find(names, name) - names.begin();
  };
  for (size_t i = 0; i < names.size(); ++i) {
    const bool is_count =
        names[i].ends_with(count_suffix) &&
        position_of(names[i].substr(0, names[i].size() - count_suffix.size())) < names.size();
    if (stored[i] || is_count) continue;
    fail("nothing is stored for output '{}': add output_{}.npy, .pb or .bin, or outputs.npz",
         printable(names[i]), i);
  }

  PreparedCall call = prepare_call(session, options.run, open_data_set(set, "input"),
                                   "store each as input_K.npy, .pb or .bin, or in inputs.npz");
  call.run();
  const std::vector<Tensor> outputs = call.outputs();
  Comparison all;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<TensorSource>& source = stored[i];
    if (!source) continue;
    Tensor actual = outputs[i];
    const Tensor expected = source->read(actual.dtype, actual.shape);
    if (const size_t count = position_of(names[i] + std::string(count_suffix));
        count < names.size())
      actual = cut_to_counts(actual, outputs[count].to_integers(), expected.shape);
    const auto [error, problem] =
        compare(actual, expected, options.tolerance.value_or(default_tolerance(actual.dtype)));
    all.error = std::max(all.error, error);
    if (!problem.empty())
      all.problem += fmt::format("  output '{}' {}\n", printable(names[i]), problem);
  }
  return all;
}

}  // namespace

void verify_bundle(const VerifyBundleOptions& options) {
  SessionOptions poisoned = options.run.session;
  poisoned.poison = true;
  Session session(options.run.bundle, poisoned);
  if (!fs::is_directory(options.folder)) fail("{}: it is not a folder", options.folder);
  std::vector<fs::path> sets = list_data_sets(options.folder);
  if (sets.empty()) sets.emplace_back(options.folder);

  const std::string variant = announce_choice(session);
  int failures = 0;
  for (const fs::path& set : sets) {
    try {
      const auto [error, problems] = check_data_set(session, options, set);
      fmt::print("{}  {}, {}: error {:.2g}\n{}", problems.empty() ? "ok   " : "WRONG", variant,
                 set.string(), error, problems);
      if (!problems.empty()) ++failures;
    } catch (const Error& error) {
      fail_at(set, error);
    }
  }
  if (failures > 0) fail("{}: {} of {} results are wrong", options.folder, failures, sets.size());
}

}  // namespace ingot
