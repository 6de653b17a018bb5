"""The compiler's graph passes, one to a file. `compiler.pipeline` gives their order.

Each takes a typed function and gives one that means the same. Two run before the pipeline: `fix_shapes`,
on the whole module, and `inline`, as it is split into segments.
"""
