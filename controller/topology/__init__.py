"""Reads, generates and exports fabrics, and gives them addresses."""
