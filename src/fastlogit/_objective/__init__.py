"""Value, gradient and curvature, summed over rows wherever the rows are."""
