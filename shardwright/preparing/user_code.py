"""Decides whose code a job runs."""

import os
from collections.abc import Mapping
from typing import Any

from shardwright.errors import UsageError
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.splitter import Splitter
from shardwright.imaging import own_code
from shardwright.imaging.own_code import Code
from shardwright.recipe import options
from shardwright.recipe.model import Recipe


def with_code(
    recipe: Recipe, given: Mapping[str, Any], folder: str, *, runs: bool
) -> tuple[Recipe, Code | None]:
    """Applies the options. A recipe comes from anywhere, so its code runs only on request."""
    step, plain = given.get("transform"), {k: v for k, v in given.items() if k != "allow_code"}
    if step is not None and not (callable(step) or isinstance(step, str)):
        raise UsageError("A transform is a function, or text such as 'steps.py:clahe'.")
    recipe = options.apply(recipe, plain | {"transform": step and own_code.name_of(step)})
    names = {
        image.transform
        for image in recipe.features.having(ImageFeature).values()
        if image.transform
    }
    if not runs:
        features = _named(recipe.features, None).changed(Splitter, lambda *_: None)
        if recipe.features.reads_videos:
            features = features.changed(ImageFeature, lambda _, one: one.replace(frames="first"))
        return recipe.replace(features=features), None
    if not names:
        return recipe, None
    if len(names) > 1:
        raise UsageError("The recipe's images name different transforms. A job runs one.")
    if not (step or given.get("allow_code")):
        raise UsageError(
            f"The recipe names code, {min(names)}. If you trust it, pass --allow-code."
        )
    code = own_code.of(step, os.getcwd()) if step else own_code.of(min(names), folder)
    return recipe.replace(features=_named(recipe.features, code.name)), code


def _named(features: Features, name: str | None) -> Features:
    return features.changed(
        ImageFeature, lambda _, image: image.replace(transform=image.transform and name)
    )
