"""How good a model and its samples are, on held-out patients. Every figure here is private."""
