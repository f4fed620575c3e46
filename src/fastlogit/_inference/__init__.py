"""Covariance, tests, separation, selection and the summary."""
