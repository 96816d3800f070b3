"""Readers of other tools' formats. Each fills in a `Sketch`."""
