"""The database: the authority on topology, intents, grants and events."""
