"""Programs of Relay's operators, full of what its standard passes look for, run through those passes."""

import contextlib
import random

import numpy as np

import baton
from baton import graph
from baton.base.accuracy import as_float64
from baton.base.dtype import ELEMENT_TYPES
from baton.debug.case import Case
from baton.debug.rounding import Oracle
from baton.debug.trials import SURE
from baton.frontends.relay.ops.geometry import plain
from baton.frontends.relay.passes.calls import call
from baton.frontends.relay.passes.from_core import respell_as_relay
from baton.graph.equality import structurally_equal
from baton.graph.inference import infer_types
from baton.graph.verify import verify
from baton.tvm import IRModule
from baton.tvm.relay import transform
from fuzz.operators import RandomProgram
from fuzz.programs import random_program

_WITHOUT_ARGUMENTS = """
    SimplifyInference SimplifyExpr FoldExplicitPadding FoldScaleAxis BackwardFoldScaleAxis
    ForwardFoldScaleAxis FoldConstant DynamicToStatic EliminateCommonSubexpr CanonicalizeOps CanonicalizeCast
    FastMath DefuseOps DeadCodeElimination ToANormalForm ToBasicBlockNormalForm ToGraphNormalForm
    PartialEvaluate LambdaLift
""".split()  # noqa: SIM905
_WINDOWS = ("nn.conv{}d", "nn.max_pool{}d", "nn.avg_pool{}d")


class RelayProgram(RandomProgram):
    """Most steps are the patterns below. The rest are those of any random program, respelled as Relay's."""

    def __init__(self, seed):
        super().__init__(seed, wanted=5 + seed % 20)
        self.module = self.module.with_each(respell_as_relay)

    def attempt(self, step):
        own = [
            self.scaled_layer,
            self.scaled_layer,
            self.parallel_layers,
            self.padded_layer,
            self.image_chain,
        ]
        own += [self.permutations, self.reshapes, self.casts, self.clips, self.arithmetic, self.norm]
        super().attempt(self.rng.choice(own) if self.rng.random() < 0.75 else step)

    def repeated(self, x, steps, fewest=0, most=3):
        """Apply a few of `steps` in turn. Now and then a value on the way gets a second reader."""
        for step in self.rng.choices(steps, k=self.rng.randint(fewest, most)):
            with contextlib.suppress(baton.ShapeError):
                x = step(x)
                if self.rng.random() < 0.05:
                    self.value_of(x)
                    self.results.append(x)
        return x

    def picture(self, x):
        """Return `x` as a small image, and its layout. Equal extents let a wrong axis fit."""
        rank = self.rng.choice([1, 2, 2, 2, 3])
        layout = self.rng.choice([plain(rank), f"N{plain(rank, '')}C"])
        shape = [self.rng.choice([1, 2] if axis == "N" else [2, 4, 4]) for axis in layout]
        if self.rng.random() < 0.3:
            return self.input([self.extent(shape[0], 0.5), *shape[1:]]), layout
        return self.fitted(x, shape), layout

    def convolutions(self, x, layout):
        """Return a function that makes convolutions of one geometry, and the axis of their channels."""
        rank, channels, space = x.rank - 2, x.shape[layout.index("C")], plain(x.rank - 2, "")
        kernel = self.rng.choice([f"OI{space}", f"{space}IO", f"{space}OI"])
        groups, side = self.rng.choice([1, 1, 1, 2, channels]), self.rng.choice([1, 2, 3])
        out = self.rng.choice(["", "", "", plain(rank), f"N{space}C"])
        attrs = {"data_layout": layout, "kernel_layout": kernel, "out_layout": out, "groups": groups}
        attrs |= {"padding": [self.rng.randint(0, 1) for _ in range(2 * rank)]}

        def convolve(y, filters):
            w = self.operand(
                [{"O": filters, "I": channels // groups}.get(axis, side) for axis in kernel], 0.3
            )
            return call(f"nn.conv{rank}d", y, w, **attrs)

        return convolve, (out or layout).index("C")

    def layers(self, x):
        """Return an input and a function that makes layers on it, each followed by its channels' axis."""
        if self.rng.random() < 0.6:
            x, layout = self.picture(x)
            return x, layout.index("C"), *self.convolutions(x, layout)
        x = self.fitted(x, self.rng.choice([[4], [4, 4], [3, 4], [2, 4, 4]]))
        is_batch, transposes = x.rank == 3 and self.rng.random() < 0.7, self.rng.random() < 0.5

        def multiply(y, units):
            if not is_batch:
                return call("nn.dense", y, self.operand([units, 4]))
            w = self.operand([2, units, 4] if transposes else [2, 4, units])
            return call("nn.batch_matmul", y, w, transpose_b=transposes)

        return x, x.rank - 1, multiply, x.rank - 1

    def channel_steps(self, axis):
        """Return the elementwise steps that come between layers, mostly with a value for each channel."""

        def vector(x):
            along = axis if self.rng.random() < 0.9 else self.rng.randrange(x.rank)
            shape = [x.shape[along], *[1] * (x.rank - 1 - along)]
            y = self.operand(self.rng.choice([shape, shape, shape, [], x.shape]))
            return graph.constant(abs(y.value)) if isinstance(y, graph.Constant) and self.flip() else y

        return [
            *[lambda x: self.either_way("multiply", x, vector(x))] * 3,
            lambda x: self.either_way("add", x, vector(x)),
            lambda x: self.either_way("subtract", x, vector(x)),
            lambda x: call("nn.bias_add", x, self.operand([x.shape[axis]]), axis=axis),
            lambda x: call("nn.relu", x),
            lambda x: call("nn.leaky_relu", x, alpha=0.25),
        ]

    def flip(self):
        return self.rng.random() < 0.5

    def either_way(self, name, x, y):
        return call(name, x, y) if self.rng.random() < 0.75 else call(name, y, x)

    def scaled_layer(self, x):
        x, axis, layer, out_axis = self.layers(x)
        x, steps = self.repeated(x, self.channel_steps(axis)), self.channel_steps(out_axis)
        branches = [self.repeated(layer(x, 4), steps, most=2) for _ in range(self.rng.choice([1, 1, 2]))]
        return self.repeated(call("add", *branches) if branches[1:] else branches[0], steps)

    def parallel_layers(self, x):
        x, _, layer, axis = self.layers(x)
        branches = [layer(x, self.rng.choice([4, 4, 4, 8, 1])) for _ in range(self.rng.randint(2, 4))]
        for step in self.rng.choices(self.channel_steps(axis), k=self.rng.randint(0, 3)):
            branches = list(map(step, branches))
        return graph.Tuple(tuple(branches))

    def window_of(self, x, layout):
        rank, name = x.rank - 2, self.rng.choice(_WINDOWS)
        if "conv" in name:
            return self.convolutions(x, layout)[0](x, 4)
        attrs = {"pool_size": self.rng.randint(1, 3), "strides": self.rng.randint(1, 2), "layout": layout}
        attrs |= {"padding": self.rng.choice([0, 0, 1]), "ceil_mode": self.rng.random() < 0.2}
        return call(
            name.format(rank), x, **attrs, **({"count_include_pad": self.flip()} if "avg" in name else {})
        )

    def padded(self, x, layout):
        widths = [[0] * 30 + [1] if axis in "NC" else [0, 1, 1, 1, 2, 2, -1] for axis in layout]
        value = graph.constant(self.rng.choice([0, 0, 0, x.dtype.lowest, 1]), x.dtype)
        return call("nn.pad", x, value, pad_width=[self.rng.choices(each, k=2) for each in widths])

    def padded_layer(self, x):
        x, layout = self.picture(x)
        return self.window_of(self.padded(x, layout), layout)

    def image_chain(self, x):
        """Follow a window by the operators that `ConvertLayout` carries a layout through."""
        x, layout = self.picture(x)

        def reduced(y):
            axes = self.rng.sample(range(y.rank), self.rng.randint(0, y.rank))
            return call(
                self.rng.choice(["sum", "max"]), y, axis=axes, keepdims=self.flip(), exclude=self.flip()
            )

        steps = [*self.channel_steps(layout.index("C"))[2:], self.norm, self.sampled_or_same, self.casts]
        steps += [
            lambda y: self.padded(y, layout),
            lambda y: self.window_of(y, layout) if y.rank == len(layout) else y,
            lambda y: call("concatenate", graph.Tuple((y, call("negative", y))), axis=self.axis(y)),
            lambda y: graph.items(call("split", y, indices_or_sections=2, axis=self.axis(y)))[-1],
            lambda y: call("nn.softmax", y, axis=self.axis(y)),
        ]
        y = self.repeated(self.window_of(x, layout), steps, 1, 4)
        return self.repeated(reduced(y), [self.arithmetic, self.norm], most=1) if self.flip() else y

    def sampled_or_same(self, x):
        self.value_of(x)
        dtype, y = self.dtype, self.sampled(x)
        self.dtype = dtype
        is_alike = y and isinstance(y.type, graph.TensorType) and (y.rank, y.dtype) == (x.rank, x.dtype)
        return y if is_alike and graph.ANY not in y.shape else x

    def permutations(self, x):
        x = self.fitted(x, [2, self.rng.choice([2, 3, 4]), 2, 2])
        layouts = self.rng.choices(["NCHW", "NHWC", "CHWN", "NCHW2c", "NCHW4c"], k=4)
        for source, target in zip(["NCHW", *layouts], layouts[: self.rng.randint(1, 4)], strict=False):
            if self.rng.random() < 0.3:
                x = call(
                    "transpose", x, axes=self.rng.choice([None, self.rng.sample(range(-x.rank, 0), x.rank)])
                )
            x = call("layout_transform", x, src_layout=source, dst_layout=target)
        return x

    def reshapes(self, x):
        steps = [
            lambda y: call("reshape", y, newshape=self.rng.choice([[-1], [0, -1], [1, -2], [-2], [2, -1]])),
            lambda y: call("expand_dims", y, axis=self.rng.randint(0, y.rank)),
            lambda y: call("squeeze", y),
            lambda y: call("nn.batch_flatten", y),
            lambda y: call("reshape_like", y, x),
            lambda y: call("broadcast_to_like", y, x),
            lambda y: call("collapse_sum_like", y, self.input(x.shape[self.flip() :])),
            lambda y: call("tile", y, reps=self.rng.choice([[1], [1, 1], [2]])),
            lambda y: call("dyn.reshape", y, call("shape_of", x, dtype="int64")),
        ]
        return self.repeated(x, steps, 2, 4)

    def casts(self, x):
        dtypes = self.rng.choice([ELEMENT_TYPES, [dtype for dtype in ELEMENT_TYPES if dtype.is_float]])
        y = self.repeated(x, [lambda y: call("cast", y, dtype=self.rng.choice(dtypes).name)], 1, 3)
        return call("cast_like", call("add", y, call("negative", y)) if self.rng.random() < 0.2 else y, x)

    def clips(self, x):
        def clipped(y):
            low, high = sorted(self.rng.sample([-300, -2.5, -1, -0.0, 0.0, 0.5, 1, 6, 300], 2))
            return call("clip", y, a_min=low, a_max=high)

        return self.repeated(x, [clipped], 2, 3)

    def arithmetic(self, x):
        """Combine `x` with tensors of one value, spelled in the several ways that Relay has."""

        def filled(y):
            value = graph.constant(self.rng.choice([0.0, -0.0, 1, 1, 2, 3]), y.dtype)
            shape = self.rng.choice([y.shape, y.shape[1:], (2, *y.shape), ()])
            ways = [
                lambda: value,
                lambda: call(self.rng.choice(["zeros", "ones"]), shape=shape, dtype=y.dtype.name),
                lambda: call(self.rng.choice(["zeros_like", "ones_like"]), y),
                lambda: call("full", value, shape=shape),
                lambda: call("full_like", y, value),
            ]
            return self.rng.choice(ways)()

        def combined(y):
            names = ["add", "add", "subtract", "multiply", "multiply", "divide", "maximum", "power"]
            return self.either_way(self.rng.choice(names), y, filled(y))

        return self.repeated(
            x, [*[combined] * 6, lambda y: call("divide", 1, call("sqrt", call("abs", y)))], 1
        )

    def norm(self, x):
        if not x.rank:
            return x
        axis = self.rng.randrange(-x.rank, x.rank)
        gamma, beta, mean, variance = (self.operand([x.shape[axis]]) for _ in range(4))
        attrs = {"axis": axis, "epsilon": 0.25, "center": self.flip(), "scale": self.flip()}
        ways = [
            lambda: graph.items(call("nn.batch_norm", x, gamma, beta, mean, call("abs", variance), **attrs))[
                0
            ],
            lambda: call(self.rng.choice(["nn.layer_norm", "nn.instance_norm"]), x, gamma, beta, **attrs),
            lambda: call("nn.group_norm", x, gamma, beta, num_groups=self.rng.randint(1, 2), **attrs),
            lambda: call("nn.l2_normalize", x, eps=0.25, axis=self.rng.choice([None, [axis]])),
            lambda: graph.items(call("nn.dropout", x))[0],
        ]
        return self.rng.choice(ways)()


def _with_unknown_extents(module, rng):
    """Make some extents of the inputs `Any`, if the program is still well typed then."""
    main = module.main
    if any(isinstance(n, graph.Call) and n.attrs.symbols for n in graph.walk(main)):
        return module
    params = {
        x: graph.Var(
            x.name, type=graph.tensor_type([rng.choice([n, n, graph.ANY]) for n in x.shape], x.dtype)
        )
        for x in main.params
    }
    with contextlib.suppress(baton.ShapeError, baton.UnsupportedError):
        return infer_types(graph.Module.of(params.values(), graph.substitute(main.body, params)))
    return module


def random_case(seed):
    """One program in eight has closures, references and recursion, and one in four has unknown extents."""
    if seed % 8 == 7:
        module, values = random_program(seed)
    else:
        program = RelayProgram(seed)
        module, values = program.module, program.inputs.values()
        module = _with_unknown_extents(module, program.rng) if seed % 4 == 2 else module
    return Case(infer_types(module), {x.name: y for x, y in zip(module.main.params, values, strict=True)})


def random_passes(rng):
    """Return the passes that keep a program's meaning, in any order."""
    layouts = {
        name.format(rank): [rng.choice([plain(rank), f"N{plain(rank, '')}C"])]
        for name in _WINDOWS
        for rank in (1, 2, 3)
        if rng.random() < 0.8
    }
    passes = [getattr(transform, name)() for name in _WITHOUT_ARGUMENTS]
    passes += [
        transform.ConvertLayout(layouts),
        transform.CombineParallelConv2D(2),
        transform.CombineParallelDense(2, to_batch=rng.random() < 0.5),
        transform.CombineParallelBatchMatmul(2),
        transform.FuseOps(rng.choice([0, 2])),
    ]
    return rng.sample(passes, len(passes))


def _foreign_operators(module):
    calls = [n for n in graph.walk(*module.functions.values()) if isinstance(n, graph.Call)]
    return {n.op.name for n in calls if n.op.name.startswith(("core.", "relax."))}


def _has_infinite_scale(case):
    """`SimplifyInference` multiplies a batch norm out, as TVM does, and the manual says what that costs."""

    def is_infinite(norm):
        _, gamma, _, _, variance = norm.args
        values = case.values([gamma, variance])
        divides_by_zero = values[variance] == values[variance].dtype.type(-norm.attrs["epsilon"])
        return np.isinf(as_float64(values[gamma])).any() or divides_by_zero.any()

    return any(is_infinite(n) for n in case.calls if n.op.name == "nn.batch_norm")


def compare_after_each_pass(seed):
    """Raise if a pass changes the outputs, or brings in an operator that is not Relay's."""
    rng, case, changed = random.Random(seed), random_case(seed), []
    oracle, before = Oracle(case, None, SURE), case.module
    for each in random_passes(rng):
        if each.info.name == "SimplifyInference" and _has_infinite_scale(case):
            continue
        try:
            after = each(IRModule.over(before)).native
            if structurally_equal(after.main, before.main):
                continue
            verify(after.main)
            assert _foreign_operators(after) <= _foreign_operators(before), "an operator is not Relay's"
            difference = oracle.difference(Case(after, case.inputs).outputs())
            assert not difference, f"{difference.text}, in\n{after}"
        except Exception as error:
            error.add_note(f"after {each.info.name} on\n{before}")
            raise
        # Most results are dropped, since fusing or naming values hides the patterns from later passes.
        before = after if rng.random() < 0.2 else before
        changed.append(f"pass {each.info.name}")
    return changed
