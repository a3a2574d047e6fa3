"""The additive logistic model: splines, pairs, and a penalty for each by marginal likelihood."""
