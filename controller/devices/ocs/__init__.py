"""Optical circuit switches: the Polatis driver, and the model behind the twin's and the lab's."""
