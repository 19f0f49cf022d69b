tensor_file_dep = declare_dependency(
  link_with: static_library('ingot_tensor_file', 'tensor_file.cpp', 'tensor_proto.cpp',
    dependencies: files_dep),
  dependencies: files_dep)

run_library = static_library('ingot_run',
  'bench.cpp',
  'run.cpp',
  'session.cpp',
  dependencies: [bundle_dep, tensor_file_dep, dependency('nlohmann_json')])
run_dep = declare_dependency(link_with: run_library, dependencies: [bundle_dep, tensor_file_dep])
