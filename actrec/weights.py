"""Reading weights as data, and checking that they fit a network exactly."""

from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError

type State = dict[str, Tensor]

_COUNTER = "num_batches_tracked"


class MisfitError(ActrecError):
    """Its message is a clause, which the caller completes with the file and the cure."""


def read_state(path: Path) -> State:
    """Read safetensors or a PyTorch state dict, bare or under `state_dict`, less any `module.` prefix."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9).endswith(b"{")
        if is_safetensors:
            state = safetensors.torch.load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            state = saved.get("state_dict", saved)
        return {key.removeprefix("module."): value.detach() for key, value in state.items()}
    except Exception as error:  # Foreign bytes make the unpickler raise almost anything.
        raise ActrecError(
            f"{path} is not a safetensors file or a PyTorch state dict of plain tensors "
            f"({type(error).__name__}). If it is a download that broke off, delete it and fetch it again."
        ) from error


def build_with[Network: nn.Module](build: Callable[[], Network], state: State) -> Network:
    """Build a network around `state`, which must fit exactly, without first filling it with random values."""
    with torch.device("meta"):
        network = build()
    require_fit(network, state)
    network.load_state_dict(state, assign=True)
    return network.float().eval()


def require_fit(network: nn.Module, state: State) -> None:
    checkpoint = Checkpoint(state)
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

    def finish(self, unused: tuple[str, ...] = ()) -> None:
        for key, value in self._left.items():
            if not key.startswith(unused):
                raise _misfit(key, value, "absent")


def _misfit(key: str, value: Tensor | None, wanted: object) -> MisfitError:
    found = "absent" if value is None else tuple(value.shape)
    return MisfitError(
        f"the weights are of another architecture: {key} is {found} where it should be {wanted}"
    )
