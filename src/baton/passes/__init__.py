"""Graph to graph, one pass a file. Each takes a typed function, and gives one that means the same."""
