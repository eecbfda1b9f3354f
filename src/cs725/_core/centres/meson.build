modules += {'pyx': files('nearest.pyx'), 'simd': files('nearest_ops.c')}
modules += {'pyx': files('tally.pyx')}
