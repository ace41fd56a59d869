"""Tar shards, written by Python's `tarfile`."""

import io
import tarfile


def write_shard(path, members, *, mode="w", format=tarfile.PAX_FORMAT):
    """`members` are (name, bytes or text), or a dict of them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            data = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return path


def shards_of(folder, output, per_shard):
    """The files of `folder/<class>/`, sorted, each with its class in a `.cls` file."""
    files = sorted(folder.glob("*/*"))
    for number, first in enumerate(range(0, len(files), per_shard)):
        members = {}
        for file in files[first : first + per_shard]:
            members[f"{file.parent.name}/{file.name}"] = file.read_bytes()
            members[f"{file.parent.name}/{file.stem}.cls"] = file.parent.name
        write_shard(output / f"shard-{number:03}.tar", members)
    return output
