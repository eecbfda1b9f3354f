modules += {'pyx': files('program.pyx'), 'simd': files('kernel_ops.c')}
modules += {'pyx': files('expansion.pyx')}
