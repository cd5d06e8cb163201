"""The tuned code that runs a network: prefix trees, packed batches and generation."""
