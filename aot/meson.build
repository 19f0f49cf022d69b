subdir('bundle')
subdir('run')
subdir('import')
subdir('cli')

compile_dep = declare_dependency(
  link_with: static_library('ingot_compile', 'compile.cpp', dependencies: [passes_dep, emitters_dep]),
  dependencies: [passes_dep, emitters_dep])
subdir('verify')
