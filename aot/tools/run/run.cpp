#include "aot/tools/run/run.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <deque>

#include "aot/bundle/notes.h"
#include "aot/io/outputs.h"
#include "aot/io/tensor_file.h"
#include "aot/io/text.h"
#include "ir/error.h"

namespace ingot {
namespace {

using Descriptions = std::vector<TensorDescription>;

std::string type_of(DType dtype, const Dims& shape) {
  return fmt::format("{}[{}]", to_string(dtype), fmt::join(shape, ", "));
}

std::string show(const TensorDescription& tensor) {
  return fmt::format("'{}' {}{}", printable(tensor.name), tensor.is_variable ? "up to " : "",
                     type_of(tensor.dtype, tensor.shape));
}

/// Names and paths may both hold '=', so the longest name that fits decides where it splits.
TensorSources open_argument(const Descriptions& inputs, const std::string& argument) {
  std::string name;
  for (const TensorDescription& input : inputs) {
    if (argument.starts_with(input.name + "=") && input.name.size() > name.size())
      name = input.name;
  }
  if (!name.empty()) return open_tensors(argument.substr(name.size() + 1), name);
  std::error_code ignored;
  if (argument.find('=') == std::string::npos || std::filesystem::exists(argument, ignored))
    return open_tensors(argument);
  std::string names;
  for (const TensorDescription& input : inputs) names += "\n  " + show(input);
  fail("the model has no input '{}'; its inputs are:{}", argument.substr(0, argument.find('=')),
       names.empty() ? " none" : names);
}

void set_dimension(Session& session, const std::string& argument) {
  const size_t split = argument.rfind('=');
  const int64_t value = parse_number(argument.substr(split + 1)).value_or(-1);
  if (split == std::string::npos || value < 0) fail("--dim {}: expected NAME=N", argument);
  session.set_dimension(argument.substr(0, split), value);
}

void set_largest_dimensions(Session& session) {
  ingot_dimension_info info;
  for (uint32_t i = 0; !ingot_describe_dimension(&session.model().bundle, i, &info); ++i) {
    session.set_dimension(info.name, info.max);
  }
}

/// Reads the tensors that have shapes of their own, and then the others at the dimensions which
/// those shapes and --dim give.
std::vector<Tensor> read_inputs(Session& session, const RunOptions& options,
                                const std::vector<std::optional<TensorSource>>& sources) {
  const int entry = entry_of(session, options);
  const Descriptions expected = session.inputs(entry);
  std::vector<Tensor> inputs(sources.size());
  std::vector<ingot_tensor> shapes(sources.size());
  std::vector<int> shapeless;
  for (int i = 0; const std::optional<TensorSource>& source : sources) {
    if (source && !source->is_raw) {
      inputs[i] = source->read(expected[i].dtype);
      shapes[i] = {.shape = inputs[i].shape.data(),
                   .rank = static_cast<uint32_t>(inputs[i].rank())};
    } else {
      shapeless.push_back(i);
    }
    ++i;
  }
  // It will refuse tensors without data, but only after it has read their shapes.
  ingot_prepare(&session.context(), entry, shapes.data(), shapes.size(), nullptr);
  for (const std::string& argument : options.dimensions) set_dimension(session, argument);
  for (const int i : shapeless) {
    const Dims shape = session.current_shape(entry, INGOT_INPUT, i);
    const std::optional<TensorSource>& source = sources[i];
    inputs[i] = source ? source->read(expected[i].dtype, shape)
                       : seeded_tensor(expected[i].dtype, shape, i + 1);
  }
  return inputs;
}

std::string output_path(const std::string& folder, size_t number) {
  return fmt::format("{}/output_{}.npy", folder, number);
}

}  // namespace

Tensor seeded_tensor(DType dtype, const Dims& shape, uint64_t seed) {
  TensorBuffer buffer(dtype, shape);
  if (is_storage_only(dtype)) return buffer.tensor();
  for (int64_t i = 0, size = buffer.tensor().size(); i < size; ++i) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    const auto top = static_cast<int64_t>(seed >> 40);
    const int64_t integer = is_integer(dtype) && bytes(dtype) == 1 ? top : top >> 23;
    buffer.set(i, is_float(dtype) ? Scalar::of(dtype, static_cast<double>(top) / (1 << 23) - 1)
                                  : Scalar::of_integer(dtype, integer));
  }
  return buffer.tensor();
}

int entry_of(const Session& session, const RunOptions& options) {
  return options.entry.empty() ? 0 : session.find_entry(options.entry);
}

PreparedCall prepare_call(Session& session, const RunOptions& options, bool seed_missing) {
  const Descriptions expected = session.inputs(entry_of(session, options));
  TensorSources sources;
  for (const std::string& argument : options.inputs)
    std::ranges::move(open_argument(expected, argument), std::back_inserter(sources));
  if (seed_missing) return prepare_call(session, options, sources, std::nullopt);
  return prepare_call(session, options, sources, "give each with --input NAME=FILE");
}

PreparedCall prepare_call(Session& session, const RunOptions& options, const TensorSources& sources,
                          std::optional<std::string_view> advice) {
  const int entry = entry_of(session, options);
  const Descriptions expected = session.inputs(entry);
  const auto matches = match_names(names_of(expected), sources, "input");
  std::string missing;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!matches[i]) missing += "\n  " + show(expected[i]);
  }
  if (advice && !missing.empty()) fail("these inputs are missing; {}:{}", *advice, missing);
  if (!advice) set_largest_dimensions(session);
  try {
    PreparedCall call(session, read_inputs(session, options, matches), entry,
                      options.device_io ? INGOT_DEVICE : INGOT_HOST);
    if (!advice) call.heed_checks(missing.empty() && !expected.empty() ? 1 : 0);
    return call;
  } catch (const Error& problem) {
    if (!std::string_view(problem.what()).ends_with("has no value")) throw;
    fail("{}\n  give it one with --dim NAME=N", problem.what());
  }
}

std::vector<std::filesystem::path> files_read(const RunOptions& options) {
  std::vector<std::filesystem::path> files{options.bundle, options.public_key_file};
  for (const std::string& argument : options.inputs) {
    files.emplace_back(argument);
    for (size_t i = argument.find('='); i != std::string::npos; i = argument.find('=', i + 1))
      files.emplace_back(argument.substr(i + 1));
  }
  return files;
}

void check_run_outputs(Session& session, const RunOptions& options, const std::string& trace) {
  const std::string& folder = options.output_folder;
  std::vector<Output> outputs{{trace}, {folder, Output::folder}};
  const size_t count = folder.empty() ? 0 : session.outputs(entry_of(session, options)).size();
  for (size_t i = 0; i < count; ++i) outputs.push_back({output_path(folder, i), Output::derived});
  check_outputs(outputs, files_read(options));
}

void write_outputs(const std::vector<Tensor>& outputs, const std::string& folder) {
  make_folder(folder);
  std::deque<OutputFile> files;
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_npy(files.emplace_back(output_path(folder, i)), outputs[i]);
  }
  for (OutputFile& file : files) file.commit();
}

std::string announce_choice(Session& session) {
  const ingot_model& model = session.model();
  if (*model.skipped) fmt::print(stderr, "passed over:\n{}\n", model.skipped);
  if (model.backend != INGOT_BACKEND_CPU)
    return fmt::format("{} on {}", model.target, model.device);
  const uint32_t threads = session.context().threads;
  return fmt::format("{} on {} thread{}", model.target, threads, threads == 1 ? "" : "s");
}

void run_bundle(const RunOptions& options) {
  Session session(options.bundle, options.session);
  check_run_outputs(session, options, "");
  PreparedCall call = prepare_call(session, options, false);
  fmt::print(stderr, "running {}\n", announce_choice(session));
  for (int64_t step = 0; step < std::max<int64_t>(options.steps, 1); ++step) call.run();
  const std::vector<Tensor> outputs = call.outputs();
  if (!options.output_folder.empty()) write_outputs(outputs, options.output_folder);

  const Descriptions described = session.outputs(entry_of(session, options));
  for (size_t i = 0; i < outputs.size(); ++i) {
    constexpr int64_t shown = 10;
    const Tensor& output = outputs[i];
    std::string line =
        fmt::format("{} {}", printable(described[i].name), type_of(output.dtype, output.shape));
    if (!options.output_folder.empty()) {
      line += " -> " + output_path(options.output_folder, i);
    } else if (!is_storage_only(output.dtype)) {
      line += " =";
      for (int64_t k = 0; k < std::min(output.size(), shown); ++k) {
        line += is_float(output.dtype) ? fmt::format(" {:.6g}", output.at(k).as_double())
                                       : fmt::format(" {}", output.at(k).as_integer());
      }
      if (output.size() > shown) line += " ...";
    }
    fmt::print("{}\n", line);
  }
}

}  // namespace ingot
