// The command-line options that `compile` and `verify` share, as typed, and what they mean.
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/budget.h"
#include "aot/compile/quantize.h"
#include "aot/import/import.h"
#include "aot/session/tensor_source.h"

namespace ingot {

struct TableUse;

/// An option's value is malformed.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct InputArguments {
  std::string entry;  // NAME or NAME=MODEL; empty for the options that come before any --entry
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  std::vector<std::string> bindings;
  std::vector<std::string> kept;
};

struct ModelArguments {
  std::vector<std::string> targets;
  std::vector<InputArguments> inputs{1};
  std::vector<std::string> states;
  std::vector<std::string> limits;
  std::vector<std::string> shards;
  std::vector<std::string> tunings;
  int devices = 1;
  std::vector<std::string> precisions;  // NAME, or GLOB=NAME
  std::string weights;
  std::string calibration;
  std::string dump_folder;
  bool winograd = false;
  bool no_winograd = false;
  bool io_in_arena = false;
  bool integer_io = false;
  bool generic_only = false;
  int configuration_rank = 0;
  bool all_row_pipelines = false;

  ImportOptions import_options() const;
  /// `use`, if given, learns which entries of the tuning tables apply.
  CompileOptions compile_options(TableUse* use = nullptr) const;
  QuantizeOptions quantize_options() const;
  /// The tensor files that `bindings` name.
  std::vector<std::string> bound_files() const;
  /// The options that shape the bundle, without any path.
  std::string summary() const;
};

/// Each --input is NAME=FILE, or just FILE.
TensorSources open_inputs(const std::vector<std::string>& arguments);

std::vector<Budget> parse_budgets(const std::vector<std::string>& arguments);

}  // namespace ingot
