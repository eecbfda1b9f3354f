modules += [{'pyx': files('gaps.pyx')}, {'pyx': files('bell_columns.pyx')}]
