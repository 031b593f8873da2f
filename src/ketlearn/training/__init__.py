"""The one training loop, its optimisers and the problems that it solves."""
