python = import('python').find_installation(get_option('python'), pure: false)
python_includes = []
foreach module, folder : {
    'sysconfig': 'get_path("include")', 'nanobind': 'include_dir()', 'numpy': 'get_include()'}
  script = 'import @0@; print(@0@.@1@)'.format(module, folder)
  python_includes += '-isystem' + run_command(python, '-c', script, check: true).stdout().strip()
endforeach

subdir('ingot')
