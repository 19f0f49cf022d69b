doctest_dep = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp', dependencies: dependency('doctest')),
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS')

subdir('ir')
subdir('emitters')
subdir('loader')
subdir('passes')
subdir('random')
