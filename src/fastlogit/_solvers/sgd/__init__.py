"""Stochastic gradient descent: the state of a stream, and the epochs of a fit."""
