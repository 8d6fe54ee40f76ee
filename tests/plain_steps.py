"""A conversion's steps as plain functions, without Beam."""

import collections
import random

from shardwright.containers.tfrecord import TFRecord
from shardwright.output import lists
from shardwright.output.batches import Serializer
from shardwright.output.commit import commit_dataset
from shardwright.output.encode_shard import encode_shard
from shardwright.output.shard_file import ShardWriter
from shardwright.planning import assign, blocks
from shardwright.planning.tasks import join_bundle


def plan_shards(job, seed=0):
    """Returns the plan, the shards and the issues. Blocks arrive in an order that `seed` gives."""
    parsed = [blocks.parse(job, block) for block in blocks.cut(job, None)]
    arriving = random.Random(seed).sample(parsed, len(parsed))
    plan, placements, headers = assign.plan_blocks(job, (one.without_rows() for one in arriving))
    parts, issues = collections.defaultdict(list), []
    for number, header in headers:
        parts[number].append(header)
    for placement in placements:
        packed = parsed[placement.block].packed
        issues.append(assign.list_issues(job, packed, placement))
        for number, piece in assign.shard_pieces(packed, placement):
            parts[number].append(piece)
    return plan, [task for bundle in parts.values() for task in join_bundle(bundle)], issues


def batches_of(job, task):
    return list(map(Serializer(job).serialize, encode_shard(job, task)))


def write(job, batches):
    writer = ShardWriter(job, TFRecord())
    *_, shard = map(writer.write, batches)
    writer.finish()
    return shard


def commit(job, shards, issues=()):
    part = lists.make_part(job, 0, [*issues, *(lists.issues_of(one.receipt) for one in shards)])
    return commit_dataset(job, [*shards, part])
