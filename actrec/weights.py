"""Reading weights as data, and checking that they fit a network exactly."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from actrec.errors import ActrecError

State = dict[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)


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


def build_with(build: Callable[[], Network], state: State) -> Network:
    """Build a network around `state`, which must fit exactly, without first filling it with random values."""
    with torch.device("meta"):
        network = build()
    require_fit(network, state)
    network.load_state_dict(state, assign=True)
    return network.float().eval()


def require_fit(network: nn.Module, state: State) -> None:
    wanted, given = (
        {key: tuple(value.shape) for key, value in tensors.items() if not key.endswith("num_batches_tracked")}
        for tensors in (network.state_dict(), state)
    )
    wrong = [key for key in wanted | given if wanted.get(key) != given.get(key)]
    if wrong:
        key = wrong[0]
        raise MisfitError(
            f"the weights are of another architecture: {len(wrong)} tensors differ, and {key} is "
            f"{given.get(key, 'absent')} where it should be {wanted.get(key, 'absent')}"
        )
