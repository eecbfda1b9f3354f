modules += [{'pyx': files('_tallies.pyx')}, {'pyx': files('_class_scores.pyx')}]
