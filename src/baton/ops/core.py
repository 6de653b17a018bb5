"""Decorators for Baton's own operators. In text they are `core.NAME`, apart from other vocabularies."""

from baton.graph import Vocabulary

_CORE = Vocabulary("core.")
op, composite = _CORE.op, _CORE.composite
