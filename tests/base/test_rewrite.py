"""The rewrite driver and the walks under it."""

import sys
from dataclasses import dataclass

import pytest

from baton.base.errors import InternalError
from baton.base.node import post_order, trampoline
from baton.base.rewrite import RuleSet, rule
from baton.base.span import NodeSpan, here, located

DEEP = 5 * sys.getrecursionlimit()


@dataclass(eq=False, repr=False)
class Term:
    head: str
    operands: tuple = ()

    def with_operands(self, operands):
        return self if operands == self.operands else Term(self.head, operands)


@rule("neg")
def cancel_negations(term, _):
    (inner,) = term.operands
    return inner.operands[0] if inner.head == "neg" else None


def test_a_deep_term_is_rewritten_without_recursion():
    term = leaf = Term("x")
    for _ in range(2 * DEEP):
        term = Term("neg", (term,))
    assert RuleSet([cancel_negations]).rewrite(term, None) is leaf


def test_a_shared_term_is_visited_once():
    term, seen = Term("x"), []
    for _ in range(12):
        term = Term("add", (term, term))
    assert RuleSet([rule("add")(lambda term, _: seen.append(term))]).rewrite(term, None) is term
    assert len(seen) == 12


def test_a_rule_that_crashes_is_named():
    with pytest.raises(InternalError, match="the rule cancel_negations failed: ValueError"):
        RuleSet([cancel_negations]).rewrite(Term("neg"), None)


def test_a_rule_that_never_settles_is_named():
    @rule("add")
    def commute(term, _):
        return Term("add", term.operands[::-1])

    with pytest.raises(InternalError, match="the rule commute failed: it never stops"):
        RuleSet([commute]).rewrite(Term("add", (Term("x"), Term("y"))), None)


def test_post_order_gives_each_node_once_after_its_children():
    assert list(post_order("ad", {"a": "bc", "b": "d", "c": "d", "d": ""}.get)) == list("dbca")
    assert list(post_order([DEEP], lambda k: [k - 1] if k else [])) == list(range(DEEP + 1))


def test_an_error_in_a_deep_recursion_unwinds_its_callers():
    def descend(depth):
        with located(NodeSpan("net.onnx", str(depth), "Add")):
            yield descend(depth - 1 + 0 // depth)

    with pytest.raises(ZeroDivisionError):
        trampoline(descend(DEEP))
    assert not isinstance(here(), NodeSpan)
