"""Intents as people write them: sentences, files, units, host lists and selectors."""
