# The rules hold no compiled code, so one installation serves every target of a cross build.
cmake_folder = get_option('datadir') / 'cmake/Ingot'
foreach name : ['IngotConfig.cmake', 'IngotConfigVersion.cmake']
  configure_file(input: 'cmake' / name + '.in', output: name, format: 'cmake@',
    configuration: {
      'version': meson.project_version(),
      'prefix': get_option('prefix'),
      'cmake_folder': cmake_folder,
      'bindir': get_option('bindir'),
    },
    install_dir: cmake_folder)
endforeach

# share/ingot, which also holds the loader's source, is the Bazel module.
module_folder = get_option('datadir') / 'ingot'
install_data('bazel/MODULE.bazel', 'bazel/defs.bzl', install_dir: module_folder)
install_data('bazel/BUILD.installed', rename: 'BUILD.bazel', install_dir: module_folder)
if get_option('compiler')
  install_symlink('ingot', install_dir: module_folder / 'bin',
    pointing_to: '../../..' / get_option('bindir') / 'ingot')
endif
