"""scikit-learn estimators on one base, and the scaling that they share."""
