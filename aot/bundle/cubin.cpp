#include "aot/bundle/cubin.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "aot/io/files.h"
#include "emitters/temporary_folder.h"
#include "ir/error.h"
#include "ir/program.h"

namespace ingot {
namespace {

/// Returns what it printed. No shell is involved, so paths need no quoting.
std::string run_ptxas(std::vector<std::string> arguments, const TemporaryFolder& folder) {
  arguments.insert(arguments.begin(), "ptxas");
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  const std::string log = folder / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int problem = posix_spawnp(&child, "ptxas", &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    fail(
        "--cubin needs ptxas, which {}\n"
        "  install NVIDIA's CUDA toolkit, or leave --cubin out and the driver compiles the PTX",
        problem == ENOENT ? "is not on the PATH"
                          : fmt::format("cannot be started: {}", std::strerror(problem)));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for ptxas: {}", std::strerror(errno));
  }
  std::string output(map_file(log).text());
  output.erase(output.find_last_not_of('\n') + 1);
  if (WIFSIGNALED(status)) fail("ptxas {} was ended by signal {}", arguments[1], WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) fail("ptxas {} failed:\n{:.2000}", arguments[1], output);
  return output;
}

}  // namespace

std::string ptxas_version() {
  const std::string output = run_ptxas({"--version"}, TemporaryFolder());
  const size_t start = output.find(", V");
  if (start == std::string::npos) return "unknown";
  return output.substr(start + 2, output.find('\n', start) - start - 2);
}

Cubins assemble_cubins(const Program& program) {
  Cubins cubins;
  for (size_t number = 0; number < program.variants.size(); ++number) {
    const Variant& variant = program.variants[number];
    if (variant.target.backend != Backend::cuda || variant.kernels.empty()) continue;
    const TemporaryFolder folder;
    const std::string source = folder.write("module.ptx", variant.code.bytes);
    run_ptxas({"-arch=" + variant.target.gpu.architecture(), source, "-o", folder / "module.cubin"},
              folder);
    cubins[number] = map_file(folder / "module.cubin").text();
    if (!cubins[number].starts_with("\177ELF")) fail("ptxas wrote something that is not a cubin");
  }
  return cubins;
}

}  // namespace ingot
