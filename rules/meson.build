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
