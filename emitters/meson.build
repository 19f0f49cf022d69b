# Meson's own LLVM dependency may pick another version, and brings flags that do not suit us.
llvm_config = find_program('llvm-config-22', 'llvm-config', version: ['>=22', '<23'])
llvm_include = run_command(llvm_config, '--includedir', check: true).stdout().strip()
llvm_libdir = run_command(llvm_config, '--libdir', check: true).stdout().strip()

llvm_link_args = [
  '-L' + llvm_libdir, '-Wl,-rpath,' + llvm_libdir, '-llldELF', '-llldCommon',
  '-l:libclang-cpp.so.22.1', '-lLLVM-22', '-lz', '-lzstd']

emitters_library = static_library('ingot_emitters',
  'emit.cpp',
  'host.cpp',
  'llvm/compile.cpp',
  'llvm/cpu.cpp',
  'llvm/link.cpp',
  'llvm/lowering.cpp',
  'llvm/ptx.cpp',
  'opencl/check.cpp',
  'opencl/expression.cpp',
  'opencl/source.cpp',
  cpp_args: [
    '-isystem', llvm_include,
    '-DINGOT_OPENCL_BASE_HEADER="@0@"'.format(llvm_libdir / 'clang/22/include/opencl-c-base.h')],
  implicit_include_directories: false,
  dependencies: ir_dep)
emitters_dep = declare_dependency(
  link_with: emitters_library,
  link_args: llvm_link_args,
  dependencies: [ir_dep, dependency('threads')])
