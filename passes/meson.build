passes_library = static_library('ingot_passes',
  'schedule/math.cpp',
  'schedule/math/convert.cpp',
  'schedule/math/exact.cpp',
  'schedule/math/exponential.cpp',
  'schedule/math/trigonometric.cpp',
  dependencies: ir_dep)
passes_dep = declare_dependency(link_with: passes_library, dependencies: ir_dep)
