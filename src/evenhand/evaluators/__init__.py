"""Evaluators: one module or folder each."""
