"""Passes over Relay's functional language: bindings, closures, references and data types.

They work with the operators of any vocabulary. TVM's users call them by name; the compiler's pipeline needs
none of them, because it sees only straight-line segments.
"""
