"""What a model file stores of scikit-learn's steps, so that it opens under any supported version of it."""
