"""Ways into the graph IR from other vocabularies."""
