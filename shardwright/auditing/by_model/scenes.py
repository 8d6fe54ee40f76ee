"""Tells other shots of one scene from images that are only of one kind."""

import numpy as np

from shardwright.auditing.by_model import vectors
from shardwright.auditing.by_model.neighbours import Neighbours
from shardwright.runtime.dtypes import Array

# Two shots of a scene lie within the first distance. They also lie within a share of the distance
# between any two images, or else of the distance to their crowds.
_FARTHEST, _SHARE_OF_ANY_TWO, _SHARE_OF_THE_CROWD = 0.2, 0.06, 0.2
_SHARE_THAT_DOES_NOT_STAND_OUT = 0.5


def shared_across_splits(embeddings: Array, neighbours: Neighbours) -> Array:
    """Returns the images whose nearest in another split shows their scene."""
    some = embeddings[vectors.sample(np.arange(len(embeddings)), 500)].astype(np.float32)
    of_any_two, crowd = float(np.quantile(1 - some @ some.T, 0.75)), neighbours.crowd
    of_both = np.minimum(crowd, crowd[neighbours.across])
    allowed = np.maximum(_SHARE_OF_ANY_TWO * of_any_two, _SHARE_OF_THE_CROWD * of_both)
    return np.flatnonzero(neighbours.distance_across < np.minimum(allowed, _FARTHEST))


def stand_out(embeddings: Array, neighbours: Neighbours, pair: Array) -> bool:
    """True if two images are much nearer to each other than to the rest."""
    one, other = embeddings[pair].astype(np.float32)
    crowd = min(neighbours.distances[pair].max(), 1)
    return bool(1 - one @ other < _SHARE_THAT_DOES_NOT_STAND_OUT * crowd)
