"""Agree an encoding under differential privacy, from noisy histograms alone."""
