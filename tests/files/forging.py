"""Model files in memory, and altered ones whose checksums are right."""

import hashlib
import io
import json
import zipfile

from cs725._files import archive, graph, read


def as_bytes(model):
    archive.write(file := io.BytesIO(), graph.flatten(model))
    return file.getvalue()


def from_bytes(data):
    return read(io.BytesIO(data))


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return data.getvalue()


def signed(members, **changes):
    """The members, with a manifest that vouches for them."""
    others = {name: data for name, data in members.items() if name != "manifest.json"}
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in others.items()}
    manifest = json.loads(members["manifest.json"]) | {"sha256": sums} | changes
    return others | {"manifest.json": json.dumps(manifest).encode()}
