modules += [
  {'pyx': files('arrow.pyx')},
  {'pyx': files('ordering.pyx')},
  {'pyx': files('criteria.pyx')},
  {'pyx': files('subsets.pyx')},
  {'pyx': files('search.pyx')},
  {'pyx': files('growth.pyx')},
  {'pyx': files('grower.pyx')},
  {'pyx': files('walk.pyx')},
  {'pyx': files('pruning.pyx')},
]
