from cs725.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

# The checks fit classes with fewer rows than features, which QDA refuses unless regularised.
INSTANCES = {
    "LinearDiscriminantAnalysis": [
        LinearDiscriminantAnalysis(),
        LinearDiscriminantAnalysis("eigen", 0.1, missing="marginalize"),
    ],
    "QuadraticDiscriminantAnalysis": [
        QuadraticDiscriminantAnalysis(reg_param=0.01),
        QuadraticDiscriminantAnalysis(reg_param=0.01, missing="marginalize"),
    ],
}
