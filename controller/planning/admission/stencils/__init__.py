"""Books small intents without planning them: the planner plans each shape once, on a miniature fabric."""
