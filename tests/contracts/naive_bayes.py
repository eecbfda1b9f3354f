from cs725.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB

INSTANCES = {
    cls.__name__: [cls(), cls(missing="marginalize")]
    for cls in (BernoulliNB, CategoricalNB, GaussianNB)
}
