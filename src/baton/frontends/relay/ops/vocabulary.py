"""Relay's operators are composites under Relay's own names, so a program prints as it was written.

Operands are those of the text format. Attributes have the order and the defaults of the Python function.
"""

from baton.graph import Vocabulary

composite = Vocabulary().composite
