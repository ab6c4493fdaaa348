"""Running and scoring classifiers."""
