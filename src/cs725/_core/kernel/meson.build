modules += {'pyx': files('steps.pyx'), 'simd': files('kernel_ops.c')}
modules += {'pyx': files('program.pyx')}
modules += {'pyx': files('expansion.pyx')}
