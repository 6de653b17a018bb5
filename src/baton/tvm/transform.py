"""The pass manager."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from baton import graph
from baton.base.span import here
from baton.tvm.config import LOWER_PASSES, require_known
from baton.tvm.error import TVMTypeError, TVMValueError
from baton.tvm.ir.module import IRModule
from baton.tvm.tir.stmt import Stmt

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())

STANDARD_PASSES: dict[str, Callable[[], Pass]] = {}
"""By name, for a pass that requires another."""


@dataclass(frozen=True)
class PassInfo:
    opt_level: int
    name: str
    required: Sequence[str] = ()


class PassContext:
    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if any(isinstance(names, str) for names in (required_pass, disabled_pass)):
            raise TVMTypeError("required_pass and disabled_pass are lists of names", span=here())
        require_known(config or {})
        self.opt_level, self.config = int(opt_level), dict(config or {})
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())
        self.instruments = list(instruments or ())

    @staticmethod
    def current() -> PassContext:
        return _entered.get()[-1] if _entered.get() else _DEFAULT

    def __enter__(self) -> PassContext:
        self.notify("enter_pass_ctx")
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])
        self.notify("exit_pass_ctx")

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        self.notify("exit_pass_ctx")
        self.instruments = list(instruments or ())
        self.notify("enter_pass_ctx")

    def notify(self, event: str, *args: Any) -> list[Any]:
        """The answers of the instruments that have this method."""
        return [getattr(each, event)(*args) for each in self.instruments if hasattr(each, event)]

    def lower_passes(self) -> list[tuple[int, Pass]]:
        """Return the user's passes on kernels, each with its phase, in the order that they run."""
        return sorted(
            ((int(phase), x) for phase, x in self.config.get(LOWER_PASSES, ())), key=lambda pair: pair[0]
        )

    def enables(self, info: PassInfo) -> bool:
        is_wanted = info.name in self.required_pass or info.opt_level <= self.opt_level
        return is_wanted and info.name not in self.disabled_pass


_DEFAULT = PassContext()


def build_config(
    opt_level: int = 2,
    required_pass: Iterable[str] | None = None,
    disabled_pass: Iterable[str] | None = None,
    trace: Callable[[IRModule, PassInfo, bool], object] | None = None,
    add_lower_pass: Iterable[tuple[int, Callable[[Stmt], Any]]] | None = None,
    **options: Any,
) -> PassContext:
    """The old spelling. A lowering pass took a statement. The other options steered TVM's optimisations."""
    instrument = trace and SimpleNamespace(
        run_before_pass=lambda mod, info: trace(mod, info, True),
        run_after_pass=lambda mod, info: trace(mod, info, False),
    )
    config = {f"tir.{key}" if key in _RENAMED else key: value for key, value in options.items()}
    config[LOWER_PASSES] = [(phase, _on_bodies(change)) for phase, change in add_lower_pass or ()]
    return PassContext(opt_level, required_pass, disabled_pass, [instrument] if instrument else [], config)


_RENAMED = ("detect_global_barrier", "disable_assert", "dump_pass_ir")
"""The old options that do more than steer optimisations."""


def _on_bodies(change: Callable[[Stmt], Any]) -> Pass:
    def run(mod: IRModule, _: PassContext) -> IRModule:
        mod.update({name: f.with_body(change(f.body)) for name, f in mod.prim_funcs.items()})
        return mod

    return Pass(PassInfo(0, getattr(change, "__name__", "pass")), run)


class Pass:
    """It takes Baton's modules as well as TVM's, and gives back the same kind."""

    def __init__(self, info: PassInfo, run: Callable[[IRModule, PassContext], IRModule]) -> None:
        self.info, self._run = info, run

    def __call__(self, mod: Any) -> Any:
        if isinstance(mod, graph.Module):
            return self(IRModule.over(mod)).native
        if not isinstance(mod, IRModule):
            raise TVMTypeError(
                f"a pass takes a module, not {mod!r}", span=here(), hint="use `IRModule.from_expr`"
            )
        context, mod = PassContext.current(), mod.clone()
        if self.info.name not in context.required_pass and not all(
            context.notify("should_run", mod, self.info)
        ):
            return mod
        context.notify("run_before_pass", mod, self.info)
        result = self._run(mod, context)
        if not isinstance(result, IRModule):
            raise TVMTypeError(f"the pass {self.info.name} must return a module, not {result!r}", span=here())
        if result.prim_funcs is IRModule.prim_funcs:
            result.prim_funcs = mod.prim_funcs  # A pass on the graph gives back the graph alone.
        context.notify("run_after_pass", result, self.info)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.info.name}, at level {self.info.opt_level}>"


class ModulePass(Pass):
    pass


class Sequential(Pass):
    def __init__(
        self,
        passes: Iterable[Any] = (),
        opt_level: int = 0,
        name: str = "sequential",
        required: Sequence[str] | None = None,
    ) -> None:
        super().__init__(PassInfo(opt_level, name, required or ()), self._run_each)
        self.passes = [each if isinstance(each, Pass) else _from_native(each) for each in passes]

    def _run_each(self, mod: IRModule, context: PassContext) -> IRModule:
        for each in self.passes:
            if context.enables(each.info):
                for name in each.info.required:
                    if name not in STANDARD_PASSES:
                        raise TVMValueError(
                            f"{each.info.name} requires {name!r}, but there is no such pass", span=here()
                        )
                    mod = STANDARD_PASSES[name]()(mod)
                mod = each(mod)
        return mod


def _from_native(run: Callable[..., Any]) -> Pass:
    if not callable(run) or run in STANDARD_PASSES.values():
        raise TVMTypeError(f"{run!r} is not a pass", span=here(), hint="call it to make one")
    return Pass(PassInfo(0, getattr(run, "__name__", "pass")), lambda mod, _: IRModule.over(run(mod.native)))


def pass_decorator(kind: type[Pass], method: str, adapt: Callable[[Any], Any]) -> Callable[..., Any]:
    """A decorator of functions, and of classes that have `method`. `adapt` makes either run on a module."""

    def decorator(
        pass_func: Any = None,
        opt_level: int | None = None,
        name: str | None = None,
        required: Any = None,
        traceable: bool = False,
    ) -> Any:
        if isinstance(pass_func, int):
            pass_func, opt_level, name, required = None, pass_func, opt_level or name, required
        if opt_level is None:
            raise TVMValueError("a pass needs an opt_level", span=here())

        def define(target: Any) -> Any:
            info = PassInfo(opt_level, name or target.__name__, required or ())
            if not inspect.isclass(target):
                return kind(info, adapt(target))

            def start(self: Any, *args: Any, **kwargs: Any) -> None:
                target.__init__(self, *args, **kwargs)
                Pass.__init__(self, info, adapt(getattr(self, method)))

            made = type(target.__name__, (kind, target), {"__init__": start})
            return functools.update_wrapper(made, target, updated=())

        return define(pass_func) if pass_func else define

    return decorator


module_pass = pass_decorator(ModulePass, "transform_module", lambda run: run)


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    def show(mod: IRModule, _: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{mod.astext(show_meta_data)}")
        return mod

    return ModulePass(PassInfo(0, "PrintIR"), show)
