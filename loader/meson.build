cc = meson.get_compiler('c')
loader_include = include_directories('include')

# The core is built for size, and with nothing that would make it import a symbol.
loader_core_sources = files('bundle.c', 'model.c', 'run.c', 'shapes.c', 'support.c', 'validate.c')
loader_core = static_library('ingot_core', loader_core_sources,
  include_directories: loader_include,
  c_args: cc.get_supported_arguments('-ffreestanding', '-fno-stack-protector',
    '-fno-asynchronous-unwind-tables'),
  override_options: ['optimization=s'],
  install: true)

loader_host_sources = files('cpu.c', 'cuda.c', 'cuda_graph.c', 'host.c', 'opencl.c', 'posix.c',
  'threads.c')
loader_system_deps = [dependency('threads'), cc.find_library('dl', required: false)]
zstd_dep = dependency('libzstd', static: true, required: false)

loader = static_library('ingot', loader_host_sources, zstd_dep.found() ? 'zstd.c' : [],
  objects: loader_core.extract_all_objects(recursive: false),
  include_directories: loader_include,
  dependencies: [loader_system_deps, zstd_dep],
  install: true)

loader_dep = declare_dependency(link_with: loader, include_directories: loader_include,
  dependencies: [loader_system_deps, zstd_dep])
