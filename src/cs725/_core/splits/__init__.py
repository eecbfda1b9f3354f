"""Split scans: exact decision trees.

``ordering`` sorts the data once, ``criteria`` scores cuts, ``search`` finds a column's best cut
and ``growth`` builds the tree. ``walk`` and ``pruning`` work on the arrays of a finished tree.
"""
