"""Passes that take and give Relay's own operators, so that a program still prints and matches as Relay.

Each takes a typed function whose effects are bound (see `bind_effects`), so it may drop or
reorder the operands of a call. The compiler needs none of them: it works on the operators' expansions.
"""
