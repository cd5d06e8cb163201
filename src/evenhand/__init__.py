"""Measure and mitigate social bias in language models."""
