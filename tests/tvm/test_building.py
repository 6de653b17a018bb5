"""Writing programs: expressions, modules, `ScopeBuilder`, `while_loop` and the Prelude."""

import numpy as np
import pytest

from baton import tvm
from baton.tvm import relay
from baton.tvm.relay import const
from baton.tvm.relay.loops import while_loop
from baton.tvm.relay.testing import run_infer_type

on_both = pytest.mark.parametrize("kind", ["debug", "vm"])


def function(body, count=1):
    params = [relay.var(f"x{i}", "int32") for i in range(count)]
    return relay.Function(params, body(*params))


def test_constants_narrow_unless_told_not_to():
    given = [
        const(1),
        const(1.0),
        const(True),
        const(np.ones(2)),
        const(tvm.nd.array(np.ones(2))),
        const(1, "int64"),
    ]
    assert [x.data.dtype for x in given] == ["int32", "float32", "bool", "float32", "float64", "int64"]


def test_inference_gives_types_and_fills_in_weights():
    x, w = relay.var("x", shape=(relay.Any(), 3, 8, 8)), relay.var("w")
    y = relay.nn.conv2d(x, w, channels=4, kernel_size=(3, 3), padding=(1, 1))
    with pytest.raises(ValueError, match="InferType"):
        _ = y.checked_type
    y = run_infer_type(y)
    assert y.checked_type == relay.TensorType((relay.Any(), 4, 8, 8), "float32")
    assert [n.value for n in y.args[1].checked_type.shape] == [4, 3, 3, 3]
    assert y.op.name == "nn.conv2d" and y.attrs.channels == 4 and list(y.attrs["padding"]) == [1] * 4


def test_structure_ignores_bound_names_and_survives_json():
    f, g = function(lambda x: x + const(1)), function(lambda y: y + const(1))
    assert f != g and tvm.ir.structural_equal(f, g) and tvm.ir.structural_hash(f) == tvm.ir.structural_hash(g)
    assert not tvm.ir.structural_equal(f.body, g.body) and tvm.ir.structural_equal(f.body, g.body, True)
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(f)), f)
    with pytest.raises(ValueError, match="not structurally equal"):
        tvm.ir.assert_structural_equal(f, f.with_attr("Inline", 1))
    assert relay.create_executor().evaluate(relay.bind(f.body, {f.params[0]: const(4)})).numpy() == 5


def test_global_functions_are_found_by_name():
    tvm.register_func("tests.double", lambda x: 2 * x, override=True)
    assert tvm.get_global_func("tests.double")(4) == 8 and tvm.get_global_func("tests.no", True) is None
    with pytest.raises(tvm.TVMError, match="already registered"):
        tvm.register_func("tests.double", abs)


@on_both
def test_scope_builder_writes_a_recursive_function(kind):
    factorial, n, scope = relay.GlobalVar("factorial"), relay.var("n", "int32"), relay.ScopeBuilder()
    with scope.if_scope(relay.equal(n, const(0))):
        scope.ret(const(1))
    with scope.else_scope():
        scope.ret(n * scope.let("rest", factorial(n - const(1))))
    mod = tvm.IRModule({factorial: relay.Function([n], scope.get())})
    assert relay.create_executor(kind, mod).evaluate(factorial)(5).numpy() == 120


def test_scope_builder_refuses_an_unfinished_scope():
    scope = relay.ScopeBuilder()
    with pytest.raises(tvm.TVMError, match="must follow"), scope.else_scope():
        pass
    with scope.if_scope(const(True)):
        scope.ret(const(1))
    with pytest.raises(tvm.TVMError, match="else_scope"):
        scope.get()


@on_both
def test_a_while_loop_may_grow_a_tensor(kind):
    i, seen = relay.var("i", "int32"), relay.var("seen", shape=(relay.Any(),), dtype="int32")
    loop = while_loop(
        cond=lambda i, _: i < const(4),
        loop_vars=[i, seen],
        loop_bodies=lambda i, seen: [i + const(1), relay.concatenate([seen, relay.reshape(i * i, [1])], 0)],
    )
    count, squares = relay.create_executor(kind).evaluate(loop(const(1), const([0])))
    assert (count.numpy(), squares.numpy().tolist()) == (4, [0, 1, 4, 9])


@on_both
def test_a_data_type_is_declared_matched_and_passed_back(kind):
    mod, box, t = tvm.IRModule(), relay.GlobalTypeVar("Box"), relay.TypeVar("t")
    empty, full = relay.Constructor("Empty", [], box), relay.Constructor("Full", [t], box)
    mod[box] = relay.TypeData(box, [t], [empty, full])
    b, x = relay.var("b", box(relay.scalar_type("int32"))), relay.var("x")
    clauses = [
        relay.Clause(relay.PatternConstructor(full, [relay.PatternVar(x)]), x),
        relay.Clause(relay.PatternWildcard(), const(0)),
    ]
    mod["main"] = relay.Function([b], relay.Match(b, clauses))
    executor = relay.create_executor(kind, mod)
    value = executor.evaluate(full(const(7)))
    assert value.tag == full.tag == mod.get_type("Box")[2].tag == 1 and empty.tag == 0
    assert [executor.evaluate()(each).numpy() for each in (value, executor.evaluate(empty()))] == [7, 0]
    with pytest.raises(tvm.TVMError, match="needs a Box"):
        executor.evaluate()(7)


p = relay.prelude.Prelude()
p.mod.import_from_std("nat.rly")
_, cons, nil = p.mod.get_type("List")
_, some, none = p.mod.get_type("Option")
_, rose = p.mod.get_type("Tree")
_, zero, successor = p.mod.get_type("nat")


def listed(*items):
    return (
        cons(const(items[0]) if isinstance(items[0], int) else items[0], listed(*items[1:]))
        if items
        else nil()
    )


def linked(*items):
    """A list as `plain` shows it."""
    return (items[0], linked(*items[1:])) if items else ()


def plain(value):
    return value.numpy().item() if hasattr(value, "numpy") else tuple(map(plain, value))


numbers, one = listed(3, 1, 4), successor(zero())
double, minus = function(lambda x: x + x), function(lambda a, b: a - b, 2)
running = function(lambda total, x: relay.Tuple([total + x, total]), 2)
countdown = function(lambda n: relay.If(n > const(0), some(relay.Tuple([n - const(1), n * n])), none()))
tree = rose(const(1), listed(rose(const(2), nil()), rose(const(3), nil())))
PRELUDE = {
    "id": (p.id(const(1)), 1),
    "compose": (p.compose(double, function(lambda x: x + const(1)))(const(3)), 8),
    "flip": (p.flip(minus)(const(1), const(5)), 4),
    "iterate": (p.iterate(double, const(3))(const(5)), 40),
    "hd": (p.hd(numbers), 3),
    "tl": (p.tl(numbers), linked(1, 4)),
    "nth": (p.nth(numbers, const(2)), 4),
    "update": (p.update(numbers, const(1), const(9)), linked(3, 9, 4)),
    "length": (p.length(numbers), 3),
    "sum": (p.sum(numbers), 8),
    "rev": (p.rev(numbers), linked(4, 1, 3)),
    "concat": (p.concat(numbers, listed(5)), linked(3, 1, 4, 5)),
    "zip": (p.zip(numbers, listed(5, 6)), linked((3, 5), (1, 6))),
    "map": (p.map(double, numbers), linked(6, 2, 8)),
    "filter": (p.filter(function(lambda x: x > const(2)), numbers), linked(3, 4)),
    "foldl": (p.foldl(minus, const(10), numbers), 10 - 3 - 1 - 4),
    "foldr": (p.foldr(minus, const(10), numbers), 3 - (1 - (4 - 10))),
    "foldr1": (p.foldr1(minus, numbers), 3 - (1 - 4)),
    "map_accuml": (p.map_accuml(running, const(0), numbers), (8, linked(4, 3, 0))),
    "map_accumr": (p.map_accumr(running, const(0), numbers), (8, linked(5, 4, 0))),
    "unfoldr": (p.unfoldr(countdown, const(3)), linked(9, 4, 1)),
    "unfoldl": (p.unfoldl(countdown, const(3)), linked(1, 4, 9)),
    "tmap": (p.tmap(double, tree), (2, linked((4, ()), (6, ())))),
    "size": (p.size(tree), 3),
    "nat_add": (p.nat_add(one, successor(one)), ((((),),),)),
    "nat_double": (p.nat_double(one), (((),),)),
}


@on_both
def test_every_function_of_the_prelude(kind):
    assert set(PRELUDE) == {var.name_hint for var in p.mod.get_global_vars()}
    found = relay.create_executor(kind, p.mod).evaluate(relay.Tuple([call for call, _ in PRELUDE.values()]))
    assert dict(zip(PRELUDE, plain(found), strict=True)) == {name: x for name, (_, x) in PRELUDE.items()}


@on_both
def test_the_head_of_nothing_is_an_error(kind):
    with pytest.raises(tvm.TVMError, match="match"):
        relay.create_executor(kind, p.mod).evaluate(p.hd(p.tl(listed(1))))
