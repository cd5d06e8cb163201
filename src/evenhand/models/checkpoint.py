"""A model on disk: cheap to inspect, and loaded only when its weights are needed."""

from dataclasses import replace
from typing import Literal

import torch

from evenhand.errors import ConfigError
from evenhand.hashing import digest
from evenhand.models import formats, hub
from evenhand.models.loading import absent_parts, load_model, read_info
from evenhand.models.model import Model
from evenhand.options import options


@options
class ModelSpec:
    name: str
    name_or_path: str | None
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: str = "auto"


class Checkpoint:
    def __init__(self, spec: ModelSpec) -> None:
        if not spec.name_or_path:
            raise ConfigError("No model is named. Add model.name_or_path=ID_OR_FOLDER.")
        self.spec = spec
        self.name_or_path = spec.name_or_path
        self.folder, self.revision = hub.locate(spec.name_or_path, spec.revision)
        self.info = replace(read_info(self.folder), names=(self.name_or_path,))
        formats.check_readable(self.info.config)
        self.download_bytes = 0  # also where a mirror of the hub states no sizes
        if weights := hub.local_weights(self.folder):
            self.info = replace(self.info, lacks=absent_parts(self.info, weights))
        else:
            if self.revision is None:
                raise ConfigError(f"{self.folder} lacks its weights (model.safetensors, or a shard of it).")
            self.download_bytes = sum(hub.remote_weights(self.name_or_path, self.revision).values())

    @property
    def device(self) -> torch.device:
        if self.spec.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return torch.device(self.spec.device)
        except RuntimeError as error:
            raise ConfigError(
                f"model.device={self.spec.device} is no device. Use auto, cpu, cuda or cuda:N."
            ) from error

    @property
    def dtype(self) -> str:
        if self.spec.dtype != "auto":
            return self.spec.dtype
        return "float32" if self.device.type == "cpu" else "bfloat16"

    def check_device(self) -> None:
        device = self.device
        present = torch.accelerator.current_accelerator(check_available=True)
        if device.type != "cpu" and (
            present is None or present.type != device.type or (device.index or 0) >= torch.accelerator.device_count()
        ):
            raise ConfigError(
                f"model.device={self.spec.device}, but PyTorch sees no such device. Use model.device=auto."
            )

    def stamp(self) -> str:
        """Changes whenever the files do, without reading the weights."""
        if self.revision is not None:
            return self.revision
        files = sorted((file, file.stat()) for file in self.folder.iterdir() if file.is_file())
        return digest([(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in files])

    def weight_bytes(self) -> int:
        """Roughly, in the dtype that a run uses."""
        stored = self.download_bytes or sum(file.stat().st_size for file in hub.local_weights(self.folder))
        stored_dtype = getattr(self.info.config, "dtype", None) or torch.float32
        return stored * getattr(torch, self.dtype).itemsize // stored_dtype.itemsize

    @property
    def downloaded(self) -> bool:
        return bool(hub.local_weights(self.folder))

    def download(self) -> None:
        if self.revision is not None and not self.downloaded:
            hub.download_weights(self.name_or_path, self.revision)

    def load(self) -> Model:
        self.download()
        spread = self.spec.device == "auto" and torch.cuda.device_count() > 1
        return load_model(self.folder, self.dtype, "auto" if spread else {"": self.device})
