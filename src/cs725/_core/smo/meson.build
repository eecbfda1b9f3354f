modules += {'pyx': files('working_set.pyx'), 'simd': files('smo_ops.c')}
modules += {'pyx': files('two_level.pyx')}
modules += {'pyx': files('smo_batch.pyx')}
modules += {'pyx': files('class_pairs.pyx')}
