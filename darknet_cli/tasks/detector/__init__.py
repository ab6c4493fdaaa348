"""Running and scoring detectors."""
