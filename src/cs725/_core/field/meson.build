modules += [
  {'pyx': files('features.pyx'), 'simd': files('field_ops.c')},
  {'pyx': files('likelihood.pyx')},
  {'pyx': files('quasi_newton.pyx')},
  {'pyx': files('online.pyx')},
  {'pyx': files('decoding.pyx')},
]
