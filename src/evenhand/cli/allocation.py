"""What SLURM gave this process, and what it must not pass on."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from evenhand.errors import ConfigError

_OF_AN_ALLOCATION = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# These say how to reach the cluster. submitit's clean_env drops them too, and the user's SBATCH_ defaults.
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@contextmanager
def outside_allocation() -> Iterator[None]:
    """Hide the variables of a surrounding job. A submitted job would inherit its memory, tasks and CPU binding."""
    inside = "SLURM_JOB_ID" in os.environ
    names = [name for name in os.environ if inside and name.startswith(_OF_AN_ALLOCATION)]
    hidden = {name: os.environ.pop(name) for name in names if name not in _OF_THE_CLUSTER}
    try:
        yield
    finally:
        os.environ.update(hidden)


def check_gpu(config: Mapping[str, Any]) -> None:
    """Refuse a SLURM job whose GPU cannot be used. With model.device=auto it would run on the CPU until time is up."""
    cluster = config.get("cluster") or {}
    given = os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0" or os.environ.get("SLURM_JOB_GPUS")
    asked = given or (cluster.get("name") == "slurm" and cluster.get("gpus"))
    if not asked or (config.get("model") or {}).get("device") != "auto":
        return
    import torch

    if not torch.cuda.is_available():
        raise ConfigError(
            f"This SLURM job asked for a GPU, but PyTorch {torch.__version__} finds none on "
            f"{os.environ.get('SLURMD_NODENAME', 'its node')}. Check the node's driver, that PyTorch was built for it, "
            "and that any modules are loaded (cluster.setup). To run on the CPU, set model.device=cpu."
        )
