"""The logistic model as arrays: design matrix, loss, information and separation."""
