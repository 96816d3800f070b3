"""The nouns that the controller's stages share."""
