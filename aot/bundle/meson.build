bundle_deps = [io_dep, dependency('libzstd', static: true),
  dependency('libsodium', static: true), dependency('libxxhash', static: true)]

bundle_library = static_library('ingot_bundle',
  'budget.cpp',
  'bundle_file.cpp',
  'codes.cpp',
  'cubin.cpp',
  'description.cpp',
  'image_reads.cpp',
  'lifetimes.cpp',
  'manifest.cpp',
  'notes.cpp',
  'packing.cpp',
  'pools.cpp',
  'signature.cpp',
  'writer.cpp',
  cpp_pch: precompiled,
  dependencies: [bundle_deps, dependency('nlohmann_json')])
bundle_dep = declare_dependency(link_with: bundle_library, dependencies: bundle_deps)
