"""ACRE: the hypotheses are explicit, so the whole posterior can be read."""
