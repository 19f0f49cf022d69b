# Only CMake finds Debian's doctest, but its header is on the compiler's own path.
doctest_headers = dependency('doctest', required: false)
doctest_dep = declare_dependency(
  link_with: static_library('doctest_main', 'main.cpp',
    include_directories: root_include, dependencies: doctest_headers),
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS')
# Each test that links with it needs `protocol: 'tap'`, or its skips would count as passes.

subdir('ir')
subdir('emitters')
subdir('fuzz')
subdir('loader')
subdir('passes')
subdir('probe')
subdir('random')
