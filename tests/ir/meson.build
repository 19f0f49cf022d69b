test('ir', executable('ir_test',
  'evaluate_test.cpp',
  'scalar_test.cpp',
  dependencies: [ir_dep, doctest_dep]))
