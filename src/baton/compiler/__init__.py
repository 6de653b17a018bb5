"""From a graph to a program: the pipeline, memory planning and the cache."""
