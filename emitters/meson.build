# Meson's own LLVM dependency may pick another version, and brings flags that do not suit us.
llvm_config = find_program('llvm-config-22', 'llvm-config', version: ['>=22', '<23'])
llvm_include = run_command(llvm_config, '--includedir', check: true).stdout().strip()
llvm_libdir = run_command(llvm_config, '--libdir', check: true).stdout().strip()

back_ends = ['X86', 'AArch64', 'ARM', 'RISCV', 'NVPTX']
omitted_back_ends = ''
foreach name : run_command(llvm_config, '--targets-built', check: true).stdout().split()
  if name not in back_ends
    omitted_back_ends += 'INGOT_OMIT(@0@)'.format(name)
  endif
endforeach

# LLVM and Clang are always linked statically. An OpenCL driver such as PoCL brings another version
# of Clang into the process, and would bind to a shared library of ours and crash.
llvm_libraries = ['-llldELF', '-llldCommon']
foreach name : [
    'Frontend', 'Options', 'Driver', 'Parse', 'Serialization', 'Sema', 'APINotes', 'Edit',
    'AnalysisLifetimeSafety', 'Analysis', 'ASTMatchers', 'AST', 'Lex', 'Basic', 'Support']
  llvm_libraries += '-lclang' + name
endforeach
foreach library : run_command(llvm_config, '--link-static', '--libs', back_ends, 'passes', 'lto',
    'dtlto', 'option', 'coverage', 'frontenddriver', 'windowsdriver', check: true).stdout().split()
  if not library.startswith('-lPolly')
    llvm_libraries += library
  endif
endforeach
llvm_link_args = ['-L' + llvm_libdir, '-Wl,--gc-sections', llvm_libraries]
compression_deps = [
  dependency('zlib', static: get_option('static')), dependency('libzstd', static: true)]

clang = find_program(run_command(llvm_config, '--bindir', check: true).stdout().strip() / 'clang')
helpers = {}
foreach name, flags : {
    'arm': ['--target=thumbv6m-none-eabi', '-fropi'],
    'riscv': ['--target=riscv32-none-elf', '-march=rv32imc', '-mcmodel=medany', '-mno-relax']}
  helpers += {name: custom_target(
    input: 'llvm/helpers.c',
    output: name + '_helpers.elf',
    command: [clang, flags, '-Os', '-Wall', '-ffreestanding', '-ffunction-sections',
      '-fomit-frame-pointer', '-fstack-size-section', '-c', '@INPUT@', '-o', '@OUTPUT@'])}
endforeach
# Compilers do not report what the assembler includes, so a fresh copy stands for that dependency.
embedded_source = custom_target(
  input: ['embedded.cpp', helpers['arm'], helpers['riscv']],
  output: 'embedded_copy.cpp',
  command: ['cp', '@INPUT0@', '@OUTPUT@'])
opencl_base_header = llvm_libdir / 'clang/22/include/opencl-c-base.h'
embedded_library = static_library('ingot_embedded', embedded_source,
  cpp_args: [
    '-DINGOT_OPENCL_BASE_HEADER="@0@"'.format(opencl_base_header),
    '-DINGOT_ARM_HELPERS_OBJECT="@0@"'.format(helpers['arm'].full_path()),
    '-DINGOT_RISCV_HELPERS_OBJECT="@0@"'.format(helpers['riscv'].full_path())],
  include_directories: root_include)

emitters_library = static_library('ingot_emitters',
  'disassemble.cpp',
  'emit.cpp',
  'host.cpp',
  'llvm/busy_pointers.cpp',
  'llvm/compile.cpp',
  'llvm/cpu.cpp',
  'llvm/link.cpp',
  'llvm/lowering.cpp',
  'llvm/ptx.cpp',
  'llvm/ptx_assembly.cpp',
  'llvm/stack.cpp',
  'llvm/vpt_blocks.cpp',
  'opencl/check.cpp',
  'opencl/expression.cpp',
  'opencl/source.cpp',
  cpp_args: ['-isystem', llvm_include, '-DINGOT_OMITTED_BACK_ENDS=' + omitted_back_ends],
  link_with: embedded_library,
  implicit_include_directories: false,
  dependencies: ir_dep)
emitters_dep = declare_dependency(
  link_with: emitters_library,
  link_args: llvm_link_args,
  dependencies: [ir_dep, compression_deps, dependency('threads')])
