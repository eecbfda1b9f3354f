modules += [{'pyx': files('copying.pyx')}, {'pyx': files('scaling.pyx')}]
