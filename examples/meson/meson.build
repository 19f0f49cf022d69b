# PKG_CONFIG_PATH=<where ingot.pc is installed> meson setup out examples/meson
project('ingot_example', 'c')

loader = dependency('ingot')
ingot = find_program(dependency('ingot', native: true).get_variable('ingot'))

bundle = custom_target(input: '../../testdata/shapes/model.onnx',
  output: 'shapes.bundle',
  depfile: 'shapes.d',
  command: [ingot, 'compile', '@INPUT@', '-o', '@OUTPUT@', '--depfile', '@DEPFILE@'])
embedded = custom_target(input: bundle,
  output: ['shapes.c', 'shapes.h'],
  command: [ingot, 'embed', '@INPUT@', '--name', 'shapes_bundle', '-o', '@OUTPUT0@'])
linked = custom_target(input: bundle,
  output: ['classifier.o', 'classifier.h'],
  command: [ingot, 'object', '@INPUT@', '--name', 'classifier', '-o', '@OUTPUT0@'])

executable('run_bundle', '../run_bundle.c', dependencies: loader)
executable('embedded', '../embedded.c', embedded, dependencies: loader)
executable('linked', '../linked.c', linked)
