from cs725.preprocessing import BasisExpansion

INSTANCES = {"BasisExpansion": [BasisExpansion(), BasisExpansion("gaussian", random_state=0)]}
