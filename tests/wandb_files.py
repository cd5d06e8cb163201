"""Reads back what the W&B client wrote offline into a run folder.

A `.wandb` file is a LevelDB log: after a header, blocks of 32 KiB hold fragments of protobuf records.
"""

import json
from pathlib import Path

BLOCK = 32 * 1024
HEADER = 7  # of the file, and also of a fragment: checksum (4), length (2), kind (1)
WHOLE, LAST = 1, 4


def segments(run_folder: Path) -> list[Path]:
    """One file for each attempt at the job, oldest first."""
    return sorted(run_folder.glob("wandb/offline-run-*/*.wandb"), key=lambda file: file.parent.name)


def records(run_folder: Path, kind: str) -> list:
    """The records of one kind, such as "history", over all attempts."""
    return [getattr(record, kind) for file in segments(run_folder) for record in _read(file) if record.HasField(kind)]


def run_ids(run_folder: Path) -> set[str]:
    return {run.run_id for run in records(run_folder, "run")}


def exit_codes(run_folder: Path) -> list[int]:
    """One for each attempt that closed its run. A preempted attempt has 1, and a killed one has none."""
    return [each.exit_code for each in records(run_folder, "exit")]


def config(run_folder: Path) -> dict:
    return _values(records(run_folder, "run")[-1].config.update)


def summary(run_folder: Path) -> dict:
    return _values(item for each in records(run_folder, "summary") for item in each.update)


def history(run_folder: Path) -> list[dict]:
    return [_values(row.item) for row in records(run_folder, "history")]


def media(run_folder: Path) -> dict[str, Path]:
    """The file of the last table or image under each key."""
    logged = {key: value for row in history(run_folder) for key, value in row.items() if isinstance(value, dict)}
    return {key: next(run_folder.glob(f"wandb/offline-run-*/files/{each['path']}")) for key, each in logged.items()}


def synced(run_folder: Path) -> bytes:
    """All that `wandb sync` reads: each record, and the names and content of the files to upload.

    An artifact's record also says where its files wait on this machine. That is how the client finds them.
    """
    parts, files = [], list(run_folder.glob("wandb/offline-run-*/files/**/*"))
    for record in (record for file in segments(run_folder) for record in _read(file)):
        for entry in record.artifact.manifest.contents:
            files.append(Path(entry.local_path))
            entry.ClearField("local_path")
        parts.append(record.SerializeToString())
    parts += [bytes(file.relative_to(run_folder)) + file.read_bytes() for file in files if file.is_file()]
    return b"\n".join(parts)


def _values(items) -> dict:
    values = {}
    for item in items:
        *parents, last = item.nested_key or [item.key]
        level = values
        for parent in parents:
            level = level.setdefault(parent, {})
        level[last] = json.loads(item.value_json)
    return values


def _read(file: Path):
    from wandb.proto.wandb_internal_pb2 import Record

    content, fragments = file.read_bytes(), []
    for start in range(0, len(content), BLOCK):
        block = content[start or HEADER : start + BLOCK]
        while len(block) >= HEADER:
            end, kind = HEADER + int.from_bytes(block[4:6], "little"), block[6]
            if end > len(block):  # cut short by a kill
                return
            fragments.append(block[HEADER:end])
            block = block[end:]
            if kind in (WHOLE, LAST):
                yield Record.FromString(b"".join(fragments))
                fragments = []
