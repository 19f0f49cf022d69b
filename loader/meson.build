cc = meson.get_compiler('c')
loader_include = include_directories('include')

loader_core_sources = files('support.c', 'validate.c', 'bundle.c', 'processor.c', 'model.c',
  'shapes.c', 'run.c')
loader_host_sources = files('posix.c', 'host.c', 'cpu.c', 'threads.c', 'cgroup.c', 'cuda.c',
  'cuda_device.c', 'cuda_graph.c', 'opencl.c', 'opencl_device.c', 'opencl_images.c',
  'opencl_limits.c', 'opencl_program.c', 'shards.c')

# A program links with the library behind a callback only if it names that callback.
loader_callback_sources = []
loader_callback_deps = []
foreach source, library : {'zstd.c': 'libzstd', 'ed25519.c': 'libsodium'}
  found = dependency(library, static: true, required: get_option('compiler'))
  if found.found()
    loader_callback_sources += source
    loader_callback_deps += found
  endif
endforeach

loader_system_deps = [dependency('threads'), cc.find_library('dl', required: false)]
loader = static_library('ingot', loader_core_sources, loader_host_sources, loader_callback_sources,
  include_directories: loader_include,
  dependencies: [loader_system_deps, loader_callback_deps],
  install: true)
loader_dep = declare_dependency(link_with: loader, include_directories: loader_include,
  dependencies: [loader_system_deps, loader_callback_deps])

amalgamation = custom_target('amalgamation',
  output: 'ingot.c',
  depfile: 'ingot.c.d',
  command: [find_program('python3'), files('amalgamate.py'), '--output', '@OUTPUT@',
    '--depfile', '@DEPFILE@', '--core', loader_core_sources, '--host', loader_host_sources],
  install: true,
  install_dir: get_option('datadir') / 'ingot/loader')
install_data('include/ingot.h', install_dir: get_option('datadir') / 'ingot/loader')
install_headers('include/ingot.h', 'include/ingot_format.h')

# The core alone is one object, built for size and with nothing that would make it import a symbol.
loader_core = static_library('ingot_core', amalgamation,
  include_directories: loader_include,
  c_args: ['-DINGOT_CORE_ONLY', '-DINGOT_BRIEF_ERRORS', cc.get_supported_arguments(
    '-ffreestanding', '-fno-stack-protector', '-fno-asynchronous-unwind-tables', '-fno-unwind-tables',
    '-fomit-frame-pointer')],
  override_options: ['optimization=s'],
  install: true)

pkgconfig = import('pkgconfig')
pkgconfig.generate(name: 'ingot', description: 'Runs bundles that Ingot has compiled',
  libraries: ['-L${libdir}', '-lingot', '-pthread', '-ldl'],
  variables: 'ingot=${prefix}/' + get_option('bindir') / 'ingot')
pkgconfig.generate(name: 'ingot-core', description: 'The freestanding core of the Ingot loader',
  libraries: ['-L${libdir}', '-lingot_core'])
