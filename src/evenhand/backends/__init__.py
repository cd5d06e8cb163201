"""What answers the questions of `LanguageModel`. Each back end is imported when a run first uses it."""
