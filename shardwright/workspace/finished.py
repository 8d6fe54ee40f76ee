"""Reads what a finished dataset's working folder knows of its shards: ids and ledgers."""

import contextlib
import itertools
from collections.abc import Iterator

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, UsageError
from shardwright.job.model import Output
from shardwright.planning.plan import ShardId
from shardwright.workspace import ledger
from shardwright.workspace.folder import Workspace
from shardwright.workspace.receipt import Receipt


def shard_id(dataset: StoredDataset, shard: StoredShard) -> ShardId:
    siblings = dataset.select(shard.split)
    return ShardId(shard.split, siblings.index(shard), len(siblings))


def has_ids(dataset: StoredDataset) -> bool:
    return any(rank == 0 for rank, _ in dataset.id_keys)


def receipt_of(dataset: StoredDataset, shard: StoredShard) -> Receipt | None:
    workspace = Workspace(Output(dataset.target))
    state = workspace.state() if dataset.metadata else None
    receipt = state and workspace.receipt(shard_id(dataset, shard), state.finished)
    return receipt if receipt and receipt.entry == shard.entry else None


def ledger_of(dataset: StoredDataset, shard: StoredShard) -> ledger.Ledger:
    """Returns the shard's ledger, which is empty where the dataset has lost it."""
    workspace, receipt = Workspace(Output(dataset.target)), receipt_of(dataset, shard)
    state = receipt and workspace.state()
    data = receipt and state and workspace.read_ledger(receipt, state.finished)
    return ledger.loads(data) if data else []


def ids_in(dataset: StoredDataset, shard: StoredShard) -> list[str]:
    """Returns the ids of a shard's samples, as far as its receipt or its records still tell."""
    if receipt := receipt_of(dataset, shard):
        return receipt.ids
    names = list[str]()
    with contextlib.suppress(BadRecord, storage.Missing):
        names.extend(name for name, _ in with_ids(dataset, shard, required=False))
    return names


def with_ids(
    dataset: StoredDataset, shard: StoredShard, *, required: bool = True, verify: bool = False
) -> Iterator[tuple[str, Fields]]:
    """Yields each sample with its row's id, from the record or else from the shard's receipt."""
    receipt = None if has_ids(dataset) else receipt_of(dataset, shard)
    if required and not (receipt or has_ids(dataset)):
        raise UsageError(f"The records hold no id, and {dataset.target} has lost its receipts.")
    listed = itertools.chain(receipt.ids if receipt else (), itertools.repeat(None))
    for name, fields in zip(listed, dataset.samples(shard, verify=verify), strict=False):
        yield name or dataset.id_of(fields) or "", fields
