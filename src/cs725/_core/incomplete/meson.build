modules += [{'pyx': files('gaps.pyx')}]
