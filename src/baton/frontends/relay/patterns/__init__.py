"""Dataflow patterns: describe a piece of a graph, find it, and then outline or rewrite it."""
