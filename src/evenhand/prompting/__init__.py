"""Putting a question to a model, and reading its reply. Methods and evaluators must do both alike."""
