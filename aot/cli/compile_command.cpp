#include "aot/cli/compile_command.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <utility>

#include "aot/bundle/writer.h"
#include "aot/cli/model_files.h"
#include "aot/io/progress.h"
#include "aot/tools/tune/tune.h"
#include "emitters/host.h"
#include "ir/error.h"

namespace ingot {
namespace {

using Metadata = std::map<std::string, std::string>;

Metadata parse_metadata(const std::vector<std::string>& arguments) {
  Metadata metadata;
  for (const std::string& text : arguments) {
    const size_t split = text.find('=');
    if (split == 0 || split == std::string::npos)
      throw UsageError(fmt::format("--metadata {}: expected KEY=VALUE", text));
    const std::string key = text.substr(0, split);
    // These tell the loader how to run the model, and how its tensors are quantized.
    if (key.starts_with("ingot.") || key.ends_with(".scale") || key.ends_with(".zero_point"))
      throw UsageError(fmt::format("--metadata {}: the key is reserved", key));
    if (!metadata.emplace(key, text.substr(split + 1)).second)
      throw UsageError(fmt::format("--metadata {}: the key is given twice", key));
  }
  return metadata;
}

}  // namespace

void CompileCommand::run() const {
  WriteOptions writing{compression, strip, parse_budgets(budgets)};
  const Metadata own_metadata = parse_metadata(metadata);
  TableUse table_use;
  CompileOptions options = arguments.compile_options(&table_use);
  const QuantizeOptions quantizing = arguments.quantize_options();
  if (cubin && std::ranges::count(options.targets, Backend::cuda, &Target::backend) == 0) {
    throw UsageError("--cubin needs a PTX target, such as --target ptx:sm_90");
  }
  const std::string assembler = cubin ? ptxas_version() : "";  // fails before the long work
  const ProgressLine progress;
  options.progress = [&](std::string_view stage, int done, int total) {
    progress.show(stage, done, total);
  };

  progress.show("reading the model");
  Imported imported = import_model(model, arguments.import_options());
  const std::vector<std::filesystem::path> inputs = files_read(imported.files, arguments);
  check_outputs(with_dumps({{output, Output::bundle}, {depfile.path}}, arguments), inputs);
  std::optional<OutputFile> rule;
  if (!depfile.path.empty()) rule.emplace(depfile.path).append(depfile.rule(output, model, inputs));

  progress.show("quantizing");
  const std::string notes = quantize(imported.model, imported.hash, quantizing, options).notes;
  Program program = compile(std::move(imported.model), options);
  progress.write("");
  fmt::print(stderr, "{}{}", notes, table_use.report());
  for (const auto& [key, value] : own_metadata) program.metadata[key] = value;
  program.provenance = {{"compiler", "ingot " INGOT_VERSION},
                        {"options", arguments.summary()},
                        {"model_hash", fmt::format("{:016x}", imported.hash)}};
  if (cubin) {
    progress.show("assembling the PTX");
    program.provenance["ptxas"] = assembler;
    writing.cubins = assemble_cubins(program);
  }
  progress.show("writing the bundle");
  writing.progress = [&, shown = int64_t{0}](int64_t done, int64_t total) mutable {
    if (std::exchange(shown, done >> 20) != done >> 20)
      progress.show("MiB of weights", static_cast<int>(shown), static_cast<int>(total >> 20));
  };
  const BundleFile bundle = write_bundle(program, output, writing);
  if (rule) rule->commit();
  progress.write(fmt::format("wrote {}: {} bytes\n", output, bundle.bytes().size()).c_str());
}

void list_targets() {
  fmt::print("{:24}this machine's: {}\n", "cpu", host_target().name);
  for (const Target& target : known_targets()) {
    if (target.is_gpu()) {
      const GpuTraits& gpu = target.gpu;
      fmt::print("{:24}{} threads and {} KiB of shared memory a block{}{}\n", target.name,
                 gpu.limits.block_threads, gpu.shared_bytes / 1024,
                 gpu.mma == GpuTraits::Support::native ? ", tensor cores" : "",
                 gpu.image_side > 0 ? ", images" : "");
    } else if (target.cpu.vector_bytes == 0) {
      fmt::print("{:24}no vectors\n", target.name);
    } else {
      fmt::print("{:24}{} vector registers of {} bits\n", target.name, target.cpu.vector_registers,
                 target.cpu.vector_bytes * 8);
    }
  }
}

}  // namespace ingot
