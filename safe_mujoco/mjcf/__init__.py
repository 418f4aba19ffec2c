"""Loading MuJoCo models, selecting their elements by name, and editing them."""
