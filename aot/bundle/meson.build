# Apart from the rest, since the importers need no more, and their fuzzers build no more.
files_dep = declare_dependency(
  link_with: static_library('ingot_files', 'codes.cpp', 'files.cpp',
    dependencies: [ir_dep, loader_dep]),
  dependencies: [ir_dep, loader_dep])

bundle_deps = [files_dep, dependency('libzstd', static: true),
  dependency('libsodium', static: true), dependency('libxxhash', static: true)]

bundle_library = static_library('ingot_bundle',
  'budget.cpp',
  'bundle_file.cpp',
  'cubin.cpp',
  'description.cpp',
  'diff.cpp',
  'elf_writer.cpp',
  'embed.cpp',
  'file_kinds.cpp',
  'image_reads.cpp',
  'inspect.cpp',
  'lifetimes.cpp',
  'manifest.cpp',
  'notes.cpp',
  'object.cpp',
  'outputs.cpp',
  'pools.cpp',
  'signature.cpp',
  'typed_header.cpp',
  'writer.cpp',
  cpp_pch: precompiled,
  dependencies: [bundle_deps, dependency('nlohmann_json')])
bundle_dep = declare_dependency(link_with: bundle_library, dependencies: bundle_deps)
