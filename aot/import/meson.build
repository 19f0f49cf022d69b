import_sources = files(
  'entries.cpp',
  'files.cpp',
  'import.cpp',
  'inputs.cpp',
  'state.cpp',

  'ops/cast.cpp',
  'ops/fold.cpp',
  'ops/functions.cpp',
  'ops/indexing.cpp',
  'ops/linear.cpp',
  'ops/loop.cpp',
  'ops/movement.cpp',
  'ops/quantize.cpp',
  'ops/reduction.cpp',
  'ops/resize.cpp',
  'ops/value.cpp',
  'ops/window.cpp',

  'onnx/call.cpp',
  'onnx/control.cpp',
  'onnx/elementwise.cpp',
  'onnx/importer.cpp',
  'onnx/indexing.cpp',
  'onnx/layers.cpp',
  'onnx/movement.cpp',
  'onnx/operators.cpp',
  'onnx/proto.cpp',
  'onnx/quantization.cpp',
  'onnx/reduction.cpp',
  'onnx/resampling.cpp',
  'onnx/scope.cpp',
  'onnx/tensors.cpp',
)
subdir('json')
subdir('tflite')

import_library = static_library('ingot_import', import_sources,
  dependencies: [run_dep, dependency('libxxhash', static: true), dependency('nlohmann_json')])
import_dep = declare_dependency(link_with: import_library, dependencies: run_dep)
