"""Parquet, a batch at a time."""

from pathlib import Path

import polars as pl

from rifl.tables.request import Batch, Batches, ColumnRequest

BATCH_CELLS = 2**21


def read_parquet(path: Path, request: ColumnRequest) -> Batches:
    table = pl.scan_parquet(path, glob=False)
    header = table.collect_schema().names()
    positions = request.locate(header)
    local = {name: header[position] for name, position in positions.items()}
    table = table.select(pl.nth(sorted(set(positions.values()))))
    yield Batch.of(table.clear().collect(), local)
    done = 0
    for frame in table.collect_batches(chunk_size=max(BATCH_CELLS // max(len(local), 1), 1000)):
        yield Batch.of(frame, local, done)
        done += frame.height
