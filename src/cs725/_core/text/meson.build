modules += [{'pyx': files('interning.pyx')}]
