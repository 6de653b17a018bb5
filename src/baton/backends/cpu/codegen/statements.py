"""Kernels as LLVM functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from baton import scalar
from baton.backends.artifacts import Fault
from baton.backends.cpu.codegen.arithmetic import primitive
from baton.backends.cpu.codegen.calls import write_call
from baton.backends.cpu.codegen.expressions import ExpressionWriter
from baton.backends.cpu.codegen.memory import lane_numbers, load, store
from baton.backends.cpu.codegen.module import ModuleText
from baton.backends.cpu.codegen.text import FunctionText, Value, literal, suffix, type_name
from baton.backends.cpu.codegen.workload import is_worth_sharing
from baton.base.dtype import bool_, index
from baton.base.span import located
from baton.loops import Kernel, LoopKind, Stmt, ir
from baton.runtime.abi import ALIGNMENT, Status, Word
from baton.scalar import Buffer, Op, Var

# Some platforms give a thread only 512 KB of stack. What does not fit in this much goes on the heap.
_STACK_BYTES = 96 << 10
_MANY_TURNS = 256

_GLUE = "noinline optnone #0"
"""For a function that only loads arguments and makes one call. Optimising it would cost a millisecond."""


def write_kernel(module: ModuleText, kernel: Kernel, symbol: str) -> list[Fault]:
    """Define `i32 (ptr call, ptr operands)`, where operand i is the word of the call block with parameter i.

    Returns its checks in the order of their numbers. The kernel has been prepared.
    """
    faults: dict[Fault, int] = {}
    writer = _Writer(module, faults, set(kernel.buffers) - ir.written(kernel.body), symbol)
    params = writer.declare(kernel.params)
    writer.write(kernel.body)
    body = writer.finish(params)

    code, arguments = FunctionText(module.target, module.declarations), []
    for position, param in enumerate(kernel.params):
        number = code.effect(
            f"load i32, ptr {code.effect(f'getelementptr i32, ptr %operands, i64 {position}')}"
        )
        word = code.effect(f"getelementptr i64, ptr %call, i32 {number}")
        arguments.append(f"{_type_of(param)} {code.effect(f'load {_type_of(param)}, ptr {word}')}")
    code.do(f"ret i32 {code.effect(f'''call i32 @{body}({', '.join(['ptr %call', *arguments])})''')}")
    module.definitions.append(code.finish(f"define hidden i32 @{symbol}(ptr %call, ptr %operands) {_GLUE}"))
    return list(faults)


def _type_of(param: Var | Buffer) -> str:
    return "ptr" if isinstance(param, Buffer) else type_name(param.dtype)


class _Writer(ExpressionWriter):
    def __init__(
        self, module: ModuleText, faults: dict[Fault, int], read_only: set[Buffer], symbol: str
    ) -> None:
        super().__init__(module, faults, read_only)
        self._symbol = symbol
        self._stack_left = _STACK_BYTES
        self._in_task = False

    def declare(self, params: Sequence[Var | Buffer]) -> list[str]:
        declared = []
        for param in params:
            name = "%" + self.code.fresh("arg")
            if isinstance(param, Buffer):
                self.pointers[param] = name
            else:
                self.bind(param, Value(name, param.dtype))
            declared.append(f"{_type_of(param)}{' noalias' if isinstance(param, Buffer) else ''} {name}")
        return declared

    def finish(self, params: Sequence[str]) -> str:
        """Define the function that does the work, and return its name.

        Only a function's parameters can promise not to alias, so it is apart from the one that unpacks them.
        """
        self.code.do("ret i32 0")
        name = f"{self._symbol}.body"
        header = f"define internal i32 @{name}({', '.join(['ptr %call', *params])}) noinline #0"
        self.module.definitions.append(self.code.finish(header))
        return name

    def write(self, stmt: Stmt) -> None:
        match stmt:
            case ir.Store(target, value):
                self._store(target.buffer, target.indices[0], self.value(value))
            case ir.Prefetch(buffer, (position,)):
                if (place := self.place(buffer, position)).stride is not None:
                    self.code.call(
                        "void", "llvm.prefetch.p0", f"ptr {place.pointer}", "i32 0", "i32 2", "i32 1"
                    )
            case ir.Assert(condition, message):
                self.fail_if(self.negated(self.value(condition)), Fault(message, stmt.span, is_index=False))
            case ir.Call():
                with located(stmt.span):
                    write_call(self, stmt)
            case ir.Block(statements):
                for child in statements:
                    self.write(child)
            case ir.Let(var, value, body):
                self.bind(var, self.value(value))
                self.write(body)
                self.varying.discard(var)
            case ir.If(condition, then, otherwise):
                test = self.value(condition)
                for side, holds in ((then, test), (otherwise, self.negated(test))):
                    if side is not ir.NOTHING:
                        with self.where(holds):
                            self.write(side)
            case ir.Allocate(buffers, body):
                with ExitStack() as stack:
                    for buffer in buffers:
                        stack.enter_context(self._allocated(buffer))
                    self.write(body)
            case ir.While():
                self._while(stmt)
            case ir.For():
                self._for(stmt)

    def _store(self, buffer: Buffer, position: scalar.Expr, value: Value) -> None:
        place = self.place(buffer, position)
        if self.mask is not None and buffer in self.varying and place.stride is not None:
            # A lane's own storage is always there, and LLVM keeps it in a register only if it is unmasked.
            blended = primitive(
                self.code, Op.SELECT, [self.mask, value, load(self.code, place, None)], value.dtype
            )
            store(self.code, place, blended, None)
        else:
            store(self.code, place, value, self.mask)

    @contextmanager
    def _allocated(self, buffer: Buffer) -> Iterator[None]:
        size = scalar.as_extent(buffer.shape[0] * self.lanes * buffer.dtype.size)
        if self.lane is not None:
            self.varying.add(buffer)
        # A large buffer must leave room for the small ones inside its scope, such as a tile's accumulators.
        if isinstance(size, int) and size <= self._stack_left * 3 // 4:
            self._stack_left -= size
            self.pointers[buffer] = self.code.stack(f"[{size} x i8]")
            yield
        else:
            rounded = self.value(scalar.as_expr((size // ALIGNMENT + 1) * ALIGNMENT))
            pointer = self.code.call("ptr", "aligned_alloc", f"i64 {ALIGNMENT}", rounded, pure=False)
            with self.leaving_if(
                self.code.effect(f"icmp eq ptr {pointer}, null"), str(Status.OUT_OF_MEMORY.value)
            ):
                pass
            self.pointers[buffer] = pointer
            self.heap.append(pointer)
            yield
            self.code.call("void", "free", f"ptr {self.heap.pop()}")
        self.varying.discard(buffer)

    def _for(self, loop: ir.For) -> None:
        extent = self.value(loop.extent)
        if loop.kind is LoopKind.UNROLLED:
            for iteration in range(int(loop.extent)):
                self.bind(loop.var, literal(iteration, index))
                self.write(loop.body)
        elif loop.kind is LoopKind.VECTORIZED:
            self.lane, self.lanes = loop.var, int(loop.extent)
            self.bind(loop.var, lane_numbers(self.lanes))
            self.write(loop.body)
            self.lane, self.lanes, self.varying = None, 1, set()
        elif loop.kind is LoopKind.PARALLEL and not self._in_task:
            self._launch(loop, extent)
        elif extent.lanes == 1:
            self._count(loop, "0", extent.text)
        else:
            # Each lane has its own trip count: run the longest, and mask the lanes that have finished.
            counts = primitive(
                self.code, Op.SELECT, [self.mask or literal(1, bool_), extent, literal(0, index)], index
            )
            longest = self.code.call("i64", f"llvm.vector.reduce.smax.{suffix(index, counts.lanes)}", counts)
            with self.code.counting("0", longest) as counter:
                self.bind(loop.var, Value(counter, index))
                with self.where(primitive(self.code, Op.LT, [Value(counter, index), counts], bool_)):
                    self.write(loop.body)

    def _count(self, loop: ir.For, start: str, stop: str) -> None:
        with self.code.counting(
            start, stop, int(min(self._signs.bounds(loop.extent)[1], _MANY_TURNS))
        ) as counter:
            self.bind(loop.var, Value(counter, index))
            self.write(loop.body)

    def _while(self, loop: ir.While) -> None:
        code, outer = self.code, self.mask
        head, body, after = code.fresh("while"), code.fresh("body"), code.fresh("after")
        # A lane that has left the loop stays out, so the mask is carried from one turn to the next.
        live = (
            None if self.varying.isdisjoint(loop.condition.uses) else code.stack(type_name(bool_, self.lanes))
        )
        if live:
            code.do(f"store {outer or literal(1, bool_, self.lanes)}, ptr {live}")
        code.do(f"br label %{head}")
        code.begin(head)
        with code.region():
            if live:
                self.mask = Value(
                    code.effect(f"load {type_name(bool_, self.lanes)}, ptr {live}"), bool_, self.lanes
                )
            test = self.value(loop.condition)
            if live:
                test = self.mask = self.active(code.splat(test, self.lanes))
                code.do(f"store {test}, ptr {live}")
            code.do(f"br i1 {code.any(test)}, label %{body}, label %{after}")
            code.begin(body)
            self.write(loop.body)
            code.do(f"br label %{head}")
        code.begin(after)
        self.mask = outer

    def _launch(self, loop: ir.For, extent: Value) -> None:
        """Outline the loop as a task, and hand it to the pool with a closure of what it uses."""
        captured = [thing for thing in ir.free(loop.body) if thing is not loop.var]
        task = _Writer(
            self.module, self.faults, self.read_only, self.module.names.fresh(self._symbol) + ".task"
        )
        task._in_task = True
        params = task.declare(captured)
        task._count(loop, "%begin", "%end")
        body = task.finish([*params, "i64 %begin", "i64 %end"])

        types = ["ptr", *map(_type_of, captured)]
        held = [
            "%call",
            *(self.pointers[x] if isinstance(x, Buffer) else self.values[x].text for x in captured),
        ]
        closure, arguments = self.code.stack(f"[{len(types)} x i64]"), []
        unpack = FunctionText(self.code.target, {})
        for position, (type, value) in enumerate(zip(types, held, strict=True)):
            slot = self.code.pure(f"getelementptr i64, ptr {closure}, i64 {position}")
            self.code.do(f"store {type} {value}, ptr {slot}")
            word = unpack.effect(f"getelementptr i64, ptr %closure, i64 {position}")
            arguments.append(f"{type} {unpack.effect(f'load {type}, ptr {word}')}")
        unpack.do(
            f"ret i32 {unpack.effect(f'''call i32 @{body}({', '.join(arguments)}, i64 %begin, i64 %end)''')}"
        )
        header = f"define internal i32 @{task._symbol}(ptr %closure, i64 %begin, i64 %end) {_GLUE}"
        self.module.definitions.append(unpack.finish(header))

        launch, pool, threads = (
            self.code.effect(
                f"load {type}, ptr {self.code.pure(f'getelementptr i64, ptr %call, i64 {word:d}')}"
            )
            for type, word in (("ptr", Word.LAUNCH), ("ptr", Word.POOL), ("i64", Word.THREADS))
        )
        if (worth := is_worth_sharing(loop)) is not scalar.TRUE:
            threads = self.code.pure(f"select {self.value(worth)}, i64 {threads}, i64 1")
        status = self.code.effect(
            f"call i32 {launch}(ptr {pool}, i64 {threads}, ptr @{task._symbol}, ptr {closure}, {extent})"
        )
        with self.leaving_if(self.code.effect(f"icmp ne i32 {status}, 0"), status):
            pass
