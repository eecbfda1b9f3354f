modules += {'pyx': files('nearest.pyx'), 'simd': files('nearest_ops.c')}
