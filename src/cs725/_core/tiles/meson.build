modules += {'pyx': files('tiles.pyx'), 'simd': files('tile_ops.c')}
