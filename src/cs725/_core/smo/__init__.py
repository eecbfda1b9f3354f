"""Sequential minimal optimisation, for every kernel machine.

    minimise  u'Ku / 2 + p'u + epsilon |u|_1   over  lower <= u <= upper,

with the sum of u fixed within each group of variables. Labels are folded into the signs of u.
"""
