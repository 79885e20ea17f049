"""What turns a recipe into an image."""

from __future__ import annotations

import abc
from collections.abc import Callable

from airflow_keras_remote.images.image import Image
from airflow_keras_remote.images.project import Project
from airflow_keras_remote.images.recipe import Recipe, make_recipe
from airflow_keras_remote.runtime.protocol import Platform


class RemoteBuild(abc.ABC):
    """A build that runs elsewhere, which any process can follow from its handle."""

    handle: dict[str, str]
    url: str
    ended: bool

    @abc.abstractmethod
    def poll(self) -> float:
        """Show its progress, set ``ended`` once it has, and return how long to pause."""

    @abc.abstractmethod
    def finish(self) -> str | None:
        """Return the image or raise the failure. None means that another task gave it up, so build again."""

    @abc.abstractmethod
    def cancel(self) -> None: ...


class Builder(abc.ABC):
    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log

    def recipe(self, image: Image, platform: Platform, project: Project, run_time: float) -> Recipe:
        return make_recipe(image, platform, project, run_time, self._log)

    @abc.abstractmethod
    def build(self, recipe: Recipe) -> str | RemoteBuild:
        """Return the image's reference, which holds the recipe's tag; or the build that will make it."""


def image_name(registry: str, recipe: Recipe) -> str:
    return f"{registry}/keras-remote:{recipe.tag}"
