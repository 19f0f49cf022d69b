subdir('bundle')
subdir('run')
subdir('probe')
subdir('explain')
subdir('report')
subdir('import')
subdir('tune')
subdir('cli')

compile_dep = declare_dependency(
  link_with: static_library('ingot_compile', 'compile.cpp', 'profile.cpp',
    dependencies: [passes_dep, emitters_dep, bundle_dep, dependency('nlohmann_json')]),
  dependencies: [passes_dep, emitters_dep, bundle_dep])
subdir('verify')
