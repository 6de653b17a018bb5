"""The body of one launch as a function of CUDA C. Buffers are flat, and barriers are in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from baton import scalar
from baton.backends.artifacts import Fault
from baton.backends.cuda.codegen.barriers import is_collective
from baton.backends.cuda.codegen.expressions import ExpressionWriter, type_name
from baton.backends.cuda.codegen.failures import follows_data, has_checks
from baton.backends.cuda.codegen.grids import Block
from baton.backends.cuda.codegen.intrinsics import SWIZZLE_BYTES, swizzled_tiles
from baton.backends.cuda.codegen.storage import bytes_of, is_small
from baton.base.dtype import index
from baton.base.errors import UnsupportedError
from baton.base.node import post_order
from baton.loops import LoopKind, Stmt, ir
from baton.runtime.cuda import heap
from baton.scalar import Buffer, Checked, Const, Expr, Facts, Load, Op, Prim, Var, normal

_ASYNCHRONOUS_BYTES = 16


def function_text(
    name: str,
    params: Sequence[Buffer | Var],
    block: Block,
    shared: Mapping[Buffer, int],
    registers: Collection[Buffer],
    faults: list[Fault],
) -> str:
    """Write one launch as a CUDA function, and add its checks to `faults`."""
    writer, written = _Writer(block, params, shared, registers, faults), ir.written(block.body)
    # The compiler may move a restricted pointer's accesses across a barrier, as if no other thread had it.
    has_barriers = any(isinstance(stmt, ir.Barrier) for stmt in ir.walk(block.body))
    exchanged = written & ir.read(block.body) if has_barriers else set()
    promise = {x: "" if x in exchanged else " __restrict__" for x in params}
    declared = [
        f"{'const ' * (x not in written)}{type_name(x.dtype)}*{promise[x]} {writer.name(x)}"
        if isinstance(x, Buffer)
        else f"{type_name(x.dtype)} {writer.name(x)}"
        for x in params
    ]
    writer.line(f"const i32 {writer.name(block.number)} = blockIdx.x;")
    declared += ["Fault* fault", "i64 step"]
    if block.starts_early:
        declared += ["const char* later_weights", "i64 later_bytes"]
        writer.line("begin_early(later_weights, later_bytes);")
        # No step is negative. But the compiler takes what a restricted pointer reads for constant, and only
        # a branch keeps it from moving those loads above the wait.
        writer.line("if (step < 0) return;")
    writer.start()
    writer.write(block.body)
    header = f"KERNEL({block.threads}) {name}({', '.join(declared)}) {{"
    return "\n".join([header, *writer.lines, "}"])


class _Writer(ExpressionWriter):
    def __init__(
        self,
        block: Block,
        params: Collection[Buffer | Var],
        shared: Mapping[Buffer, int],
        registers: Collection[Buffer],
        faults: list[Fault],
    ) -> None:
        super().__init__(faults, block.facts, swizzled_tiles(block.body))
        self._threads, self._params, self._shared, self._registers = block.threads, params, shared, registers
        self._is_alone = block.threads == 1
        """Whether one thread runs the code being written, rather than the whole block in step."""
        self._written = ir.written(block.body)
        self._read_by_loop: Collection[Buffer] = shared
        self._heeds_faults = block.heeds_faults or follows_data(block.body)
        may_use_heap = not all(x in shared or is_small(x) for x in ir.allocated(block.body))
        self._may_fail = self._heeds_faults or may_use_heap or has_checks(block.body)
        self._way_out: Var | None = None
        """The label after the statement that one thread is running, while the others may wait for it."""
        self._is_way_out_used = False

    def start(self) -> None:
        if self._may_fail:
            self.line("bool failed = false;")
        if self._heeds_faults:
            self._stop_after_a_fault()

    def leave(self) -> str:
        """Return the code with which a thread gives up.

        A thread that returned by itself would leave the others at a barrier or a shuffle.
        """
        if self._way_out is None:
            return "return;"
        self._is_way_out_used = True
        return f"failed = true; goto {self.name(self._way_out)};"

    def _stop_after_a_fault(self) -> None:
        if self._is_alone:
            self.line(f"if (has_failed(fault)) {{ {self.leave()} }}")
        else:
            self._barrier(0)

    def _barrier(self, pending: int) -> None:
        vote = "failed || has_failed(fault)" if self._heeds_faults else "failed"
        barrier = f"barrier<{pending}, true>" if self.swizzled else f"barrier<{pending}>"
        self.line(f"if ({barrier}({vote})) return;" if self._may_fail else f"{barrier}();")

    def write(self, stmt: Stmt) -> None:
        if stmt is ir.NOTHING:
            return
        if not self._is_alone and not is_collective(stmt):
            with self._alone(stmt, "if (threadIdx.x == 0)"):
                self.write(stmt)
            return
        match stmt:
            case ir.Store(target, value):
                position, result = self.values(target.indices[0], value)
                self.line(f"{self.element(target.buffer, position)} = {result};")
            case ir.Assert(condition, message):
                self.fail_if(f"!{self.value(condition)}", Fault(message, stmt.span, is_index=False))
            case ir.Barrier(pending):
                self._barrier(pending)
            case ir.Intrinsic(name, operands):
                places = zip(operands, self.values(*(x.indices[0] for x in operands)), strict=True)
                self.line(f"{name}({', '.join(f'{self.name(x.buffer)} + {at}' for x, at in places)});")
            case ir.Prefetch(buffer, (at,)) if buffer in self._params:
                self.line(f"prefetch_line({self.name(buffer)} + {self.value(at)});")
            case ir.Call(name):
                raise UnsupportedError(f"a kernel on a GPU cannot call out to {name}", span=stmt.span)
            case ir.Block(statements):
                for child in statements:
                    if isinstance(child, ir.Let | ir.Allocate) and child is not statements[-1]:
                        with self.braces():
                            self.write(child)
                    else:
                        self.write(child)
            case ir.Let(var, value):
                type = self.index_type(value) if var.dtype is index else type_name(var.dtype)
                self.line(f"const {type} {self.name(var)} = {self.value(value)};")
                self._child(stmt, 0)
            case ir.If(condition, _, otherwise):
                with self.braces(f"if ({self.value(condition)})"):
                    self._child(stmt, 0)
                if otherwise is not ir.NOTHING:
                    with self.braces("else"):
                        self._child(stmt, 1)
            case ir.While(condition):
                with self.braces("while (true)"):
                    self._stop_after_a_fault()
                    self.line(f"if (!{self.value(condition)}) break;")
                    self._child(stmt, 0)
            case ir.Allocate(buffers, body):
                for buffer in buffers:
                    self._allocate(buffer, stmt)
                self.write(body)
            case ir.For(kind=LoopKind.THREADS):
                self._parallelize(stmt)
            case ir.For(kind=LoopKind.VECTORIZED):
                self._vector(stmt)
            case ir.For():
                self._count(stmt)

    def _child(self, stmt: Stmt, position: int) -> None:
        with self._knowing(stmt.facts_of_child(position, self.facts)):
            self.write(stmt.children[position])

    @contextmanager
    def _knowing(self, facts: Facts) -> Iterator[None]:
        outer, self.facts = self.facts, facts
        yield
        self.facts = outer

    @contextmanager
    def _alone(self, stmt: Stmt, header: str) -> Iterator[None]:
        if self._is_alone:
            with self.braces(header):
                yield
            return
        label = Var("skipped")
        self._is_alone, self._way_out, self._is_way_out_used = True, label, False
        with self.braces(header):
            if follows_data(stmt):
                self._stop_after_a_fault()
            yield
        if self._is_way_out_used:
            self.line(f"{self.name(label)}:;")
        self._is_alone, self._way_out = False, None

    def _allocate(self, buffer: Buffer, stmt: Stmt) -> None:
        type, name, size = type_name(buffer.dtype), self.name(buffer), bytes_of(buffer)
        is_private = self._is_alone or buffer in self._registers
        if buffer in self._shared:
            self.line(f"{type}* const {name} = ({type}*)(shared_memory + {self._shared[buffer]});")
        elif is_private and is_small(buffer):
            self.line(f"{type} {name}[{max(int(buffer.shape[0]), 1)}];")
        else:
            holder, function = ("Thread", "malloc") if is_private else ("Block", "allocate_for_block")
            owner, count = self.name(Var("owner")), self.value(size + scalar.as_expr(1))
            self.line(f"const OwnedBy{holder} {owner}{{{function}({count})}};")
            self.line(f"{type}* const {name} = ({type}*){owner}.pointer;")
            self.fail_if(f"!{name}", Fault(f"{heap.IS_FULL} {buffer.name}", stmt.span, is_index=False))

    def _count(self, loop: ir.For, start: str = "0", step: int = 1) -> None:
        var, stop, type = self.name(loop.var), self.value(loop.extent), self.index_type(loop.extent)
        stop = stop if isinstance(loop.extent, Const) else self.named(stop)
        if loop.kind in (LoopKind.UNROLLED, LoopKind.VECTORIZED):
            self.line("#pragma unroll")
        with self.braces(f"for ({type} {var} = {start}; {var} < {stop}; {var} += {step})"):
            self._child(loop, 0)

    def _parallelize(self, loop: ir.For) -> None:
        self._read_by_loop = ir.read(loop)
        if isinstance(loop.extent, Const) and loop.extent.value <= self._threads:
            is_whole = loop.extent.value == self._threads
            with self._alone(loop, "" if is_whole else f"if (threadIdx.x < {loop.extent})"):
                self.line(f"const i32 {self.name(loop.var)} = threadIdx.x;")
                self._child(loop, 0)
        else:
            with self._alone(loop, ""):
                self._count(loop, "threadIdx.x", self._threads)
        self._read_by_loop = self._shared

    def _vector(self, loop: ir.For) -> None:
        """One thread runs the lanes in turn, but moves neighbouring elements together."""
        store, lane = loop.body, loop.var
        match store:
            case ir.Store(target, Prim(Op.SELECT, (test, Load() as source, otherwise))) if (
                lane not in test.uses
                and otherwise is scalar.const(0, source.dtype)
                and _is_harmless(source.indices[0])
                and (places := self._asynchronous(target, source, loop))
            ):
                # With no branch round it, what is the same in every step leaves the pipeline's loop.
                self.line(f"copy_async({places}, {self.value(test)});")
            case ir.Store(_, Prim(Op.SELECT, (test, *sides))) if lane not in test.uses:
                self.write(ir.If(test, *(replace(loop, body=replace(store, value=x)) for x in sides)))
            case ir.Store(target, Load() as source) if places := self._asynchronous(target, source, loop):
                self.line(f"copy_async({places});")
            case _ if all(isinstance(x, ir.Store | ir.Let) for x in ir.walk(loop.body)):
                self._move_together(loop)
            case _:
                self._count(loop)

    def _move_together(self, loop: ir.For) -> None:
        """Write a vector loop whose body is some named values and one store."""
        lane, statements = loop.var, list(ir.walk(loop.body))
        *lets, store = statements
        assert isinstance(store, ir.Store)
        named = {x.var for x in lets if isinstance(x, ir.Let)}
        with self.braces():
            values = [x.value for x in statements if isinstance(x, ir.Store | ir.Let)]
            for e, test in _loads_of_all_lanes(values, {lane, *named}).items():
                if named.isdisjoint(e.uses) and (start := self._start(e, loop)):
                    type = _vector_type(e, loop)
                    vector = f"*(const {type}*)({start})"
                    vector = vector if test is scalar.TRUE else f"{self.value(test)} ? {vector} : {type}{{}}"
                    self.given[e] = f"{self.named(vector)}.lane[{self.name(lane)}]"
            if named.isdisjoint(store.target.uses) and (to := self._start(store.target, loop)):
                result, type = (
                    Buffer("result", [loop.extent], store.target.dtype),
                    _vector_type(store.target, loop),
                )
                self.line(
                    f"{type} vector; {type_name(result.dtype)}* const {self.name(result)} = vector.lane;"
                )
                body: Stmt = replace(store, target=result[lane])
                for let in reversed(lets):
                    body = let.rebuilt(let.exprs, (body,))
                self._count(replace(loop, body=body))
                self.line(f"*({type}*)({to}) = vector;")
            else:
                self._count(loop)
            self.given.clear()

    def _asynchronous(self, target: Load, source: Load, loop: ir.For) -> str | None:
        """Return the addresses for `cp.async`, if nothing reads its result before the next barrier."""
        is_whole = int(loop.extent) * target.dtype.size == _ASYNCHRONOUS_BYTES
        is_fixed = source.buffer in self._params and source.buffer not in self._written
        if (
            not (is_whole and is_fixed and target.buffer in self._shared)
            or target.buffer in self._read_by_loop
        ):
            return None
        to, start = self._start(target, loop), self._start(source, loop)
        return to and start and f"{to}, {start}"

    def _start(self, element: Load, loop: ir.For) -> str | None:
        """Return the first lane's address, if the lanes are adjacent and aligned as a vector."""
        lanes, (stride, start) = int(loop.extent), normal.take_multiples(element.indices[0], loop.var)
        is_aligned = element.buffer in self._params or element.buffer in self._shared
        if (
            not is_aligned
            or lanes.bit_count() != 1
            or scalar.as_extent(stride) != 1
            or loop.var in start.uses
        ):
            return None
        return self._address(element.buffer, start) if scalar.as_extent(start % lanes) == 0 else None

    def _address(self, buffer: Buffer, position: Expr) -> str:
        if buffer not in self.swizzled:
            return f"{self.name(buffer)} + {self.value(position)}"
        # With the whole periods apart, the rest is the same for each of a thread's copies.
        period = SWIZZLE_BYTES // buffer.dtype.size
        parts = [scalar.simplify(e, self.facts) for e in (position // period * period, position % period)]
        whole, rest = self.values(*parts)
        return f"{self.name(buffer)} + {whole} + swizzled<{type_name(buffer.dtype)}>({rest})"


def _vector_type(element: Load, loop: ir.For) -> str:
    return f"Vector<{type_name(element.dtype)}, {loop.extent}>"


def _is_harmless(position: Expr) -> bool:
    """Return whether it can be worked out even where its element is not wanted."""
    return not any(isinstance(e, Load | Checked) for e in scalar.walk(position))


def _loads_of_all_lanes(values: Sequence[Expr], varying: set[Var]) -> dict[Load, Expr]:
    """Return the loads that every lane makes or none does, each with the condition on which they do.

    That is at most one choice, such as whether a pixel is padding, which depends on none of `varying`.
    """
    sure = dict.fromkeys(scalar.walk_unconditional(*values))
    found: dict[Load, Expr] = {e: scalar.TRUE for e in sure if isinstance(e, Load)}
    guarded = defaultdict[Load, list[Expr]](list)
    for choice in (e for e in scalar.walk(*values) if e.head is Op.SELECT):
        test, *sides = choice.operands
        is_simple = choice in sure and varying.isdisjoint(test.uses) and _is_harmless(test)
        for side, condition in zip(sides, (test, ~test), strict=True):
            for e in post_order([side], lambda x: () if x in sure else x.operands):
                if isinstance(e, Load) and e not in sure:
                    guarded[e].append(condition if is_simple else scalar.FALSE)
    for load, (condition, *others) in guarded.items():
        if condition is not scalar.FALSE and not others and _is_harmless(load.indices[0]):
            found[load] = condition
    return found
