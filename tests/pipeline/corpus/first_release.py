"""Indexes as the first release saved them, which did not say where their items came from."""

import json

import pyarrow as pa


def save_as_first_release(corpus, path):
    corpus.save(path)
    table = pa.ipc.open_file(path.read_bytes()).read_all()
    metadata = json.loads(table.schema.metadata[b"sampletables.index"])
    del metadata["origin"], metadata["scanned_by"]
    table = table.replace_schema_metadata({"sampletables.index": json.dumps(metadata)})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
