"""The rewrite driver. Rules say what may change; this does the walking, memoising and blaming."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

from baton.base.errors import BatonError, internal_error
from baton.base.node import Recursion, trampoline
from baton.base.span import located
from baton.base.steps import takes


class Rewritable(Protocol):
    @property
    def head(self) -> object:
        """What rules are looked up by: an operator, an opcode or the node's class."""

    @property
    def operands(self) -> tuple[Any, ...]: ...

    def with_operands(self, operands: tuple[Any, ...]) -> Self | Any: ...


N = TypeVar("N", bound=Rewritable)
C = TypeVar("C", bound=Hashable)

# A rule set that needs more steps than this for one node is going round in circles.
_LONGEST_CHAIN = 1000


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    heads: tuple[object, ...]
    apply: Callable[[Any, Any], Any]


def rule(*heads: object) -> Callable[[Callable[[Any, Any], Any]], Rule]:
    """Declare `f(node, context)`, which returns an equivalent node or declines with None."""
    return lambda apply: Rule(apply.__name__, heads, apply)


class RuleSet(Generic[N, C]):
    def __init__(self, rules: Iterable[Rule], enter: Callable[[N, int, C], C] | None = None) -> None:
        """`enter(node, i, context)` gives the context of operand i, where it knows more than the node."""
        self._enter = enter
        self._by_head: dict[object, list[Rule]] = {}
        for each_rule in rules:
            for head in each_rule.heads:
                self._by_head.setdefault(head, []).append(each_rule)

    def rewrite(self, root: N, context: C) -> N:
        """Apply the rules from the leaves up until none applies."""
        return trampoline(self._rewrite(root, context, {}, 0))

    def _rewrite(self, node: N, context: C, done: dict[tuple[N, C], N], chain: int) -> Recursion[N]:
        operands = []
        for position, operand in enumerate(node.operands):
            inner = self._enter(node, position, context) if self._enter else context
            known = done.get((operand, inner))
            operands.append((yield self._rewrite(operand, inner, done, 0)) if known is None else known)
        result: N = node.with_operands(tuple(operands))
        for candidate in self._by_head.get(result.head, ()):
            replacement = _apply(candidate, result, context)
            if replacement is not None and replacement is not result and takes("rule", candidate.name):
                if chain > _LONGEST_CHAIN:
                    raise internal_error(f"the rule {candidate.name}", "it never stops applying")
                known = done.get((replacement, context))
                result = (
                    (yield self._rewrite(replacement, context, done, chain + 1)) if known is None else known
                )
                break
        done[node, context] = done[result, context] = result
        return result


def _apply(candidate: Rule, node: Rewritable, context: object) -> Any:
    try:
        # What a rule builds stands for the node that it replaces.
        with located(getattr(node, "span", None)):
            return candidate.apply(node, context)
    except (BatonError, MemoryError):
        raise
    except Exception as cause:
        raise internal_error(f"the rule {candidate.name}", f"{type(cause).__name__}: {cause}") from cause
