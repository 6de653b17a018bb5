from baton import tvm
from baton.tvm import relay
from baton.tvm.relay import analysis


def test_variables_come_in_the_order_of_first_visit():
    a, b, c, unused = map(relay.var, "abcd")
    e = relay.Function([unused], relay.Let(c, b + a, c + b))
    assert analysis.free_vars(e) == [b, a]
    assert analysis.bound_vars(e) == [unused, c]
    assert analysis.all_vars(e) == [unused, c, b, a]


def test_type_variables():
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    x = relay.Var("x", relay.TupleType([a, b]))
    for generic in (relay.Function([x], x, None, [b]), relay.FuncType([a], b, [b])):
        assert analysis.free_type_vars(generic) == [a]
        assert analysis.bound_type_vars(generic) == [b]
        assert analysis.all_type_vars(generic) == [b, a]


def test_well_formed():
    x, one = relay.var("x"), relay.const(1)
    assert analysis.well_formed(x)
    assert analysis.well_formed(relay.Let(x, relay.Function([], x()), x))
    assert not analysis.well_formed(relay.Let(x, one, relay.Let(x, one, x)))
    assert not analysis.well_formed(relay.Tuple([relay.Function([x], x), x]))


def test_check_constant():
    assert analysis.check_constant(relay.Tuple([relay.const(1)]))
    assert not analysis.check_constant(relay.const(1) + relay.const(1))


def test_post_order_visit_meets_a_shared_node_once():
    x, seen = relay.var("x"), []
    y = relay.exp(x)
    analysis.post_order_visit(total := y + y, seen.append)
    assert seen == [tvm.ir.Op.get("add"), tvm.ir.Op.get("exp"), x, y, total]


def test_unmatched_cases():
    mod = relay.Prelude().mod
    _, cons, nil = mod.get_type("List")
    match = relay.Match(nil(), [relay.Clause(relay.PatternConstructor(nil, []), relay.const(0))])
    (case,) = analysis.unmatched_cases(match, mod)
    assert case.constructor == cons
