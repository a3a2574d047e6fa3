# scikit-learn's make_classification, with the arguments in generate.classification.
example: synthetic
