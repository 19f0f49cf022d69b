bundle_deps = [ir_dep, loader_dep, dependency('libzstd', static: true),
  dependency('libsodium', static: true), dependency('libxxhash', static: true)]

bundle_library = static_library('ingot_bundle',
  'bundle_file.cpp',
  'codes.cpp',
  'elf_writer.cpp',
  'embed.cpp',
  'files.cpp',
  'inspect.cpp',
  'manifest.cpp',
  'notes.cpp',
  'object.cpp',
  'pools.cpp',
  'signature.cpp',
  'typed_header.cpp',
  'writer.cpp',
  dependencies: [bundle_deps, dependency('nlohmann_json')])
bundle_dep = declare_dependency(link_with: bundle_library, dependencies: bundle_deps)
