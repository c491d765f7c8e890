"""Reading weights as data, and checking that they fit a network exactly."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from actrec.errors import ActrecError
from actrec.pretrained.pickles import SavedTensor, read_pickled

type State = dict[str, Tensor]

_COUNTER = "num_batches_tracked"
_USUAL_KEYS = "state_dict", "model", "model_state_dict", "model_state"
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # DataParallel's and torch.compile's.


class MisfitError(ActrecError):
    """Its message is a clause, which the caller completes with the file and the cure."""


def read_state(path: Path) -> State:
    """Read safetensors, a PyTorch state dict or a checkpoint that holds one, less any wrapper's prefix."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9).endswith(b"{")
            file.seek(0)
            state = safetensors.torch.load_file(path) if is_safetensors else read_pickled(file, _state_in)
        return {_WRAPPERS.sub("", key): value for key, value in state.items()}
    except MisfitError as error:
        raise ActrecError(
            f"{path} {error}. Save the network's state_dict() alone, and give that file."
        ) from error
    except Exception as error:  # Foreign bytes make the unpickler raise almost anything.
        raise ActrecError(
            f"{path} is not a safetensors file or a PyTorch state dict, or is damaged "
            f"({type(error).__name__}). Check that it is the right file, and not a download that broke off."
        ) from error


def _state_in(saved: object) -> dict[str, SavedTensor]:
    entries = saved if isinstance(saved, dict) else {}
    if _is_state(entries):
        return entries
    found = [key for key, value in entries.items() if _is_state(value)]
    found = [key for key in _USUAL_KEYS if key in found][:1] or found
    if not found:
        raise MisfitError("holds no PyTorch state dict of plain tensors")
    if len(found) > 1:
        raise MisfitError(f"holds several state dicts ({', '.join(map(repr, found[:5]))})")
    return entries[found[0]]


def _is_state(value: object) -> bool:
    return isinstance(value, dict) and set(map(type, value.values())) == {SavedTensor}


class _Unfilled(TorchFunctionMode):
    """Drawing values for a tensor that has none would import SymPy, which takes a third of a second."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            function in (Tensor.uniform_, Tensor.normal_)
            or getattr(function, "__module__", None) == nn.init.__name__
        ):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def outline_of[Network: nn.Module](build: Callable[[], Network]) -> Network:
    """A network whose weights have shapes, and neither values nor memory."""
    with torch.device("meta"), _Unfilled():
        return build()


def build_with[Network: nn.Module](build: Callable[[], Network], state: State) -> Network:
    """Build a network around `state`, which must fit exactly, without first filling it with random values."""
    network = outline_of(build)
    require_fit(network, state)
    network.load_state_dict(state, assign=True)
    return network.float().eval()


def require_fit(network: nn.Module, state: State) -> None:
    checkpoint = Checkpoint({key: value.to("meta") for key, value in state.items()})
    for key, value in network.state_dict().items():
        if not key.endswith(_COUNTER):
            checkpoint.take(key, *value.shape)
    checkpoint.finish()


class Checkpoint:
    """Hands a network's builder the tensors that it asks for. Each must fit, and none may be left over."""

    def __init__(self, state: State) -> None:
        self._left = {key: value for key, value in state.items() if not key.endswith(_COUNTER)}

    def under(self, prefix: str) -> Checkpoint:
        """One part of a larger model, if this is one."""
        part = {key.removeprefix(prefix): v for key, v in self._left.items() if key.startswith(prefix)}
        return Checkpoint(part) if part else self

    def take(self, key: str, *shape: int) -> Tensor:
        value = self._left.pop(key, None)
        if value is None or value.shape != shape:
            raise _misfit(key, value, shape)
        return value.float()

    def affine(self, name: str, *shape: int) -> tuple[Tensor, Tensor]:
        """A layer's weight, of this shape, and its bias."""
        return self.take(f"{name}.weight", *shape), self.take(f"{name}.bias", shape[0])

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        for key, value in self._left.items():
            if not key.startswith(unused):
                raise _misfit(key, value, "absent")


def _misfit(key: str, value: Tensor | None, wanted: object) -> MisfitError:
    found = "absent" if value is None else tuple(value.shape)
    return MisfitError(
        f"the weights are of another architecture: {key} is {found} where it should be {wanted}"
    )
