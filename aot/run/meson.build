tensor_file_dep = declare_dependency(
  link_with: static_library('ingot_tensor_file', 'tensor_file.cpp', 'tensor_proto.cpp',
    dependencies: files_dep),
  dependencies: files_dep)

# Its loops must use the fused multiply-add, which the compiler's own arithmetic must not.
peaks_library = static_library('ingot_peaks', 'peaks.cpp',
  cpp_args: '-ffp-contract=fast',
  override_options: 'optimization=2',
  dependencies: [bundle_dep, dependency('threads')])

run_library = static_library('ingot_run',
  'bench.cpp',
  'compare.cpp',
  'profile.cpp',
  'run.cpp',
  'session.cpp',
  link_with: peaks_library,
  cpp_pch: precompiled,
  dependencies: [bundle_dep, tensor_file_dep, dependency('nlohmann_json')])
run_dep = declare_dependency(link_with: run_library, dependencies: [bundle_dep, tensor_file_dep])
