#include "emitters/opencl/check.h"

#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendActions.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/Support/VirtualFileSystem.h>

#include "emitters/embedded.h"
#include "ir/error.h"

namespace ingot {

void check_opencl(const std::string& source) {
  const auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  files->addFile("/base.h", 0, llvm::MemoryBuffer::getMemBufferCopy(opencl_base_header()));
  files->addFile("/kernels.cl", 0, llvm::MemoryBuffer::getMemBuffer(source));

  std::string messages;
  llvm::raw_string_ostream stream(messages);
  clang::DiagnosticOptions options;
  clang::TextDiagnosticPrinter printer(stream, options);
  const auto diagnostics =
      clang::CompilerInstance::createDiagnostics(*files, options, &printer, false);
  auto invocation = std::make_shared<clang::CompilerInvocation>();
  const bool understood = clang::CompilerInvocation::CreateFromArgs(
      *invocation,
      {"-triple", "spir64", "-cl-std=CL1.2", "-cl-ext=-all,+cl_khr_fp64",
       "-fdeclare-opencl-builtins", "-w", "-ferror-limit", "5", "-include", "/base.h", "-x", "cl",
       "/kernels.cl"},
      *diagnostics);
  if (!understood) bug("Clang refuses its options: {}", messages);

  clang::CompilerInstance compiler(std::move(invocation));
  compiler.setVirtualFileSystem(files);
  compiler.createDiagnostics(&printer, false);
  compiler.setVerboseOutputStream(stream);
  clang::SyntaxOnlyAction action;
  if (!compiler.ExecuteAction(action)) bug("the OpenCL source is invalid:\n{}", messages);
}

}  // namespace ingot
