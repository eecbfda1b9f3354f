"""Sequential minimal optimisation, for every kernel machine.

    minimise  u'Ku / 2 + p'u + epsilon |u|_1 + sum penalty(u_i)   over  lower <= u <= upper,

with the sum of u fixed within each group of variables, or free. Labels are folded into the signs of
u. The penalty is the conjugate of a smooth loss.
"""
