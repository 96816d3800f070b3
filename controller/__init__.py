"""The Weft fabric controller."""
