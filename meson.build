project(
  'cs725', 'c', 'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.5',
  default_options: ['buildtype=release', 'c_std=gnu17'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
fs = import('fs')

# Multiply-adds are fused only where the source asks, so a value rounds the same in every loop.
add_project_arguments(
  cc.get_supported_arguments('-ffp-contract=off', '-fno-math-errno', '-fopenmp-simd'),
  language: 'c',
)
add_project_arguments(
  '-Xboundscheck=False', '-Xwraparound=False', '-Xinitializedcheck=False', '-Xcdivision=True',
  '-Xautotestdict=False',
  language: 'cython',
)

install_subdir('src/cs725', install_dir: py.get_install_dir(), install_tag: 'python-runtime')
subdir('src/cs725/_core')
