#include "aot/cli/compile_command.h"

#include <algorithm>
#include <filesystem>

#include "aot/bundle/writer.h"
#include "aot/profile.h"
#include "aot/run/progress.h"
#include "emitters/host.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// A path as Make and Ninja read it.
std::string escaped(const std::string& path) {
  std::string text;
  size_t backslashes = 0;
  for (const char c : path) {
    if (c == '\n' || c == '\r') fail("a depfile cannot name '{}', which has a line break", path);
    if (c == ' ') text.append(backslashes, '\\');
    if (c == ' ' || c == '#') text += '\\';
    if (c == '$') text += '$';
    text += c;
    backslashes = c == '\\' ? backslashes + 1 : 0;
  }
  return text;
}

}  // namespace

void CompileCommand::run() const {
  WriteOptions writing{compression, strip, parse_budgets(budgets)};
  CompileOptions options = arguments.compile_options();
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
  for (const std::string& file : arguments.bound_files()) imported.files.emplace_back(file);
  for (const std::string& target : arguments.targets) {
    if (is_profile_path(target)) imported.files.emplace_back(target);
  }
  imported.files.insert(imported.files.end(), arguments.tunings.begin(), arguments.tunings.end());
  refuse_to_replace(imported.files, output);
  std::string rule = depfile.empty() ? "" : escaped(output) + ":";
  for (const std::filesystem::path& file : imported.files) {
    if (!depfile.empty()) rule += " " + escaped(std::filesystem::absolute(file).string());
  }

  Program program = compile(std::move(imported.model), options);
  program.provenance = {{"compiler", "ingot " INGOT_VERSION},
                        {"options", arguments.summary()},
                        {"model_hash", fmt::format("{:016x}", imported.hash)}};
  if (cubin) {
    progress.show("assembling the PTX");
    program.provenance["ptxas"] = assembler;
    writing.cubins = assemble_cubins(program);
  }
  progress.show("writing the bundle");
  if (!depfile.empty()) write_file(depfile, rule + "\n");
  const BundleFile bundle = write_bundle(program, output, writing);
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
