#include "aot/cli/tune_command.h"

#include <algorithm>
#include <iterator>

#include "aot/bundle/writer.h"
#include "aot/cli/model_files.h"
#include "aot/io/progress.h"
#include "aot/tools/tune/trials.h"

namespace ingot {

void TuneCommand::run() const {
  if (output.empty() && measuring.table.empty())
    throw UsageError("give -o for a bundle of candidates, or --table to measure them here");
  if (!output.empty() && !measuring.timings.empty())
    throw UsageError("-o measures nothing: give --timings to `ingot-run measure`");
  CompileOptions options = arguments.compile_options();
  const QuantizeOptions quantizing = arguments.quantize_options();
  const ProgressLine progress;
  options.progress = [&](std::string_view stage, int done, int total) {
    progress.show(stage, done, total);
  };
  Imported imported = import_model(model, arguments.import_options());
  std::vector<std::filesystem::path> inputs = files_read(imported.files, arguments);
  std::ranges::copy(files_read(measuring.run), std::back_inserter(inputs));
  check_outputs(
      with_dumps({{output, Output::bundle}, {measuring.table}, {measuring.timings}}, arguments),
      inputs);
  quantize(imported.model, imported.hash, quantizing, options);
  if (output.empty()) return tune_here(imported.model, options, measuring, limits);

  const TuningTable known = resume_tuning_table(measuring.table);
  size_t count = 0;
  const Program program = compile_candidates(imported.model, options, known, limits);
  const std::vector<Round> rounds = read_rounds(write_bundle(program, output));
  for (const Round& round : rounds) count += round.trials.size();
  progress.write("");
  fmt::print("{}: {} {}\n", output, count,
             rounds[0].is_table && count > 0 ? "winners, to be judged together" : "candidates");
}

}  // namespace ingot
