"""The parts that the detector's and the classifier's HTML reports share."""
