"""Acronyms: the hypothesis is implicit in what the model writes."""
