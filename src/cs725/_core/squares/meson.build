modules += {'pyx': files('passes.pyx'), 'simd': files('square_ops.c')}
modules += {'pyx': files('gram.pyx')}
modules += {'pyx': files('triangular.pyx')}
modules += {'pyx': files('columns.pyx')}
modules += {'pyx': files('descent.pyx')}
