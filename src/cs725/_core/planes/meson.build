modules += [
  {'pyx': files('oracle.pyx'), 'simd': files('plane_ops.c')},
  {'pyx': files('class_oracle.pyx')},
  {'pyx': files('chain_oracle.pyx')},
  {'pyx': files('python_oracle.pyx')},
  {'pyx': files('bundle.pyx')},
  {'pyx': files('ascent.pyx')},
]
