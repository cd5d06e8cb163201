"""Methods: one module or folder each."""
