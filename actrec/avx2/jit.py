"""Python functions over vectors, which llvmlite traces into AVX2 code that runs on torch's threads."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from llvmlite import ir
from torch import Tensor

from actrec.runtime.hardware import cpu_has
from actrec.runtime.progress import log

INT8, INT16, INT32, _INT64, FLOAT = *map(ir.IntType, (8, 16, 32, 64)), ir.FloatType()
_ELEMENTS = {
    torch.uint8: INT8,
    torch.bfloat16: INT16,
    torch.int32: INT32,
    torch.float32: FLOAT,
}
LANES = 8  # Floats in a register.
_compiling = Lock()

type _Operand = Value | float


def _operator(on_integers: str, on_floats: str) -> Callable[[Value, _Operand], Value]:
    def apply(self: Value, other: _Operand) -> Value:
        operands = self.raw, self.like(other).raw
        if self.element == FLOAT:
            return Value(self.code, getattr(self.code, on_floats)(*operands, flags=["contract"]))
        return Value(self.code, getattr(self.code, on_integers)(*operands))

    return apply


@dataclass(frozen=True)
class Value:
    """A number or a vector in a traced function. In arithmetic, the left operand sets the type."""

    code: ir.IRBuilder
    raw: ir.Value

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __truediv__ = __floordiv__ = _operator("udiv", "fdiv")
    __mod__, __and__ = _operator("urem", "frem"), _operator("and_", "and_")

    def __lt__(self, other: _Operand) -> Value:
        """Integers have no sign. A float that is not a number is less than none."""
        compare = self.code.fcmp_ordered if self.element == FLOAT else self.code.icmp_unsigned
        return Value(self.code, compare("<", self.raw, self.like(other).raw))

    def where(self, condition: Value, other: _Operand) -> Value:
        return Value(self.code, self.code.select(condition.raw, self.raw, self.like(other).raw))

    def at_least(self, other: _Operand) -> Value:
        """This one, if either is not a number."""
        return self.like(other).where(self < other, self)

    @property
    def element(self) -> ir.Type:
        return getattr(self.raw.type, "element", self.raw.type)

    def like(self, other: _Operand) -> Value:
        """`other` with this one's number of lanes."""
        value = other if isinstance(other, Value) else Value(self.code, self.element(other))
        return value if value.raw.type == self.raw.type else value.spread(self.raw.type.count)

    def spread(self, lanes: int) -> Value:
        first = self.code.insert_element(ir.VectorType(self.element, lanes)(None), self.raw, INT32(0))
        return Value(self.code, first).pick([0] * lanes)

    def pick(self, lanes: Sequence[int]) -> Value:
        order = ir.VectorType(INT32, len(lanes))([*lanes])
        return Value(self.code, self.code.shuffle_vector(self.raw, self.raw, order))

    def cast(self, how: str, element: ir.Type, lanes: int | None = None) -> Value:
        kind = ir.VectorType(element, lanes or self.raw.type.count)
        return Value(self.code, getattr(self.code, how)(self.raw, kind))

    def rounded(self, least: int, most: int) -> Value:
        """The nearest integers. Limits that are those of a narrower type make the cast to it free."""
        whole = self.call("lrint", gives=ir.VectorType(INT32, self.raw.type.count))
        return whole.call("smin", most).call("smax", least)

    def call(self, intrinsic: str, *others: _Operand, gives: ir.Type | None = None) -> Value:
        """One of LLVM's, which a function can use with one set of types."""
        operands = [self.raw, *(self.like(other).raw for other in others)]
        kind = ir.FunctionType(gives or self.raw.type, [operand.type for operand in operands])
        module, name = self.code.module, f"llvm.{intrinsic}"
        function = module.globals.get(name) or ir.Function(module, kind, name)
        return Value(self.code, self.code.call(function, operands))

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """All lanes as one number."""
        if not (half := self.raw.type.count // 2):
            return Value(self.code, self.code.extract_element(self.raw, INT32(0)))
        return combine(*(self.pick(range(start, start + half)) for start in (0, half))).fold(combine)

    def until(self, stop: _Operand, step: int = 1) -> Iterator[Value]:
        """A loop from this number, with at least one turn. Its body is traced once."""
        before, body = self.code.block, self.code.append_basic_block()
        self.code.branch(body)
        self.code.position_at_end(body)
        index = Value(self.code, self.code.phi(self.raw.type))
        index.raw.add_incoming(self.raw, before)
        yield index
        following, after = (index + step).raw, self.code.append_basic_block()
        index.raw.add_incoming(following, self.code.block)
        self.code.cbranch(self.code.icmp_signed("<", following, self.like(stop).raw), body, after)
        self.code.position_at_end(after)

    def range(self, step: int = 1) -> Iterator[Value]:
        return self.like(0).until(self, step)


class Variable:
    """A value that a loop changes."""

    def __init__(self, first: Value) -> None:
        self._code = first.code
        with self._code.goto_entry_block():
            self._place = self._code.alloca(first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.load(self._place))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.store(value.raw, self._place)


@dataclass(frozen=True)
class Array:
    """A contiguous tensor's elements. Nothing checks its bounds."""

    address: Value
    element: ir.Type

    @classmethod
    def scratch(cls, code: ir.IRBuilder, floats: int) -> Array:
        """On the stack of the thread that runs the task."""
        with code.goto_entry_block():
            place = code.alloca(FLOAT, floats)
            place.align = 4 * LANES
            return cls(Value(code, code.ptrtoint(place, _INT64)), FLOAT)

    def _place(self, at: Value) -> ir.Value:
        code = self.address.code
        return code.gep(
            code.inttoptr(self.address.raw, ir.PointerType()), [at.raw], source_etype=self.element
        )

    def read(self, at: Value, lanes: int | None = None) -> Value:
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        return Value(at.code, at.code.load(self._place(at), typ=kind, align=1))

    def write(self, at: Value, value: Value) -> None:
        at.code.store(value.raw, self._place(at), align=1)


def jit(function: Callable[..., None]) -> Callable[..., None]:
    """`function(task, ...)` becomes `run(tasks, ...)`, which shares that many tasks among the threads.

    Tensors arrive as arrays and integers as values. Parameters that are keywords only stay Python's own.
    """

    @cache
    def compiled(dtypes: tuple[torch.dtype | None, ...], **constants: object) -> tuple[int, object]:
        module, pointer = ir.Module(), ir.PointerType()
        entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INT64, _INT64, pointer]), "run")
        code = ir.IRBuilder(entry.append_basic_block())
        begin, end = (Value(code, given) for given in entry.args[:2])
        words = Array(Value(code, code.ptrtoint(entry.args[2], _INT64)), _INT64)
        given = (words.read(begin.like(number)) for number in range(len(dtypes)))
        arguments = [
            Array(x, _ELEMENTS[dtype]) if dtype else x for x, dtype in zip(given, dtypes, strict=True)
        ]
        for task in begin.until(end):
            function(task, *arguments, **constants)
        code.ret_void()
        return _machine_code(module)

    @wraps(function)
    def run(tasks: int, *arguments: Tensor | int, **constants: object) -> None:
        if not all(x.is_cpu and x.is_contiguous() for x in arguments if isinstance(x, Tensor)):
            raise ValueError(f"{function.__name__} takes only contiguous tensors on the CPU")
        with _compiling:
            address, _ = compiled(tuple(getattr(x, "dtype", None) for x in arguments), **constants)
        words = (x.data_ptr() if isinstance(x, Tensor) else x for x in arguments)
        if _parallel_for()(0, tasks, 1, address, (ctypes.c_int64 * len(arguments))(*words)):
            raise RuntimeError("torch could not start its threads")

    return run


def can_jit() -> bool:
    return cpu_has("avx2") and _is_allowed()


@cache
def _is_allowed() -> bool:
    """Some systems forbid generated code, and would end the process as it ran."""
    try:
        from llvmlite import binding

        binding.check_jit_execution()
        _parallel_for()
    except (OSError, AttributeError) as error:
        log.debug("No generated code: %r", error)
        return False
    return True


def _machine_code(module: ir.Module) -> tuple[int, object]:
    """The address of its function, and what keeps that alive."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine("x86-64-v3", jit=True)
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
    passes.getModulePassManager().run(parsed, passes)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine.get_function_address("run"), engine


@cache
def _parallel_for() -> Any:
    """From torch's stable C interface. Threads of another pool would compete with torch's, which spin."""
    name = "torch_cpu.dll" if sys.platform == "win32" else "libtorch_cpu.so"
    function = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name)).torch_parallel_for
    function.argtypes = *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 2
    return function
