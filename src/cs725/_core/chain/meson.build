modules += [
  {'pyx': files('chain.pyx'), 'simd': files('chain_ops.c')},
  {'pyx': files('pieces.pyx')},
  {'pyx': files('paths.pyx')},
]
