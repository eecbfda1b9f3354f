modules += [
  {'pyx': files('design.pyx'), 'simd': files('margin_ops.c')},
  {'pyx': files('losses.pyx')},
  {'pyx': files('exponential_loss.pyx')},
  {'pyx': files('objective.pyx')},
  {'pyx': files('hessian.pyx')},
{'pyx': files('preconditioners.pyx')},
  {'pyx': files('newton.pyx')},
  {'pyx': files('l1_models.pyx')},
  {'pyx': files('proximal.pyx')},
  {'pyx': files('dual.pyx')},
  {'pyx': files('side_by_side.pyx')},
]
