"""Classifiers and regressors that train a circuit's weights."""
