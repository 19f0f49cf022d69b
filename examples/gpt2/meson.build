executable('generate', 'generate.c', dependencies: loader_dep)
