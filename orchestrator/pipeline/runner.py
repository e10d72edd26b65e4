"""Runs recipes: every row of every matrix, each to its own report."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.core.record import Progress, silent
from orchestrator.core.report import Report
from orchestrator.pipeline.artifacts import ArtifactFolder
from orchestrator.pipeline.options import Options
from orchestrator.pipeline.parallel import in_parallel
from orchestrator.pipeline.row import Row, scope_of
from orchestrator.pipeline.stages import Workspace
from orchestrator.recipe.load import LoadedRecipe, find_recipes, load_recipes, recipe_name
from orchestrator.recipe.textfile import display


def run_recipes(recipes: Iterable[Path | LoadedRecipe], options: Options, progress: Progress = silent) -> list[Report]:
    """One report for each row, in order. A recipe that fails, even to load, gives a report and stops no other."""
    workspace = Workspace(options, progress)
    given = list(recipes)
    paths = [each for each in given if isinstance(each, Path)]
    jobs: list[Callable[[], Report]] = []
    owners: dict[str, Path] = {}
    ready = [each for each in given if isinstance(each, LoadedRecipe)]
    every: list[Path | LoadedRecipe] = [*(find_recipes(paths) if paths else []), *ready]
    for recipe in every:
        try:
            rows = load_recipes(recipe, options.settings) if isinstance(recipe, Path) else [recipe]
        except InputError as error:
            assert isinstance(recipe, Path)
            jobs.append(partial(_unloadable, workspace, recipe, error))
            continue
        jobs += [_job(workspace, loaded, owners) for loaded in rows]
    if options.outputs and len(jobs) > 1:
        fix = "Pick a target with `--set target=NAME`, and drop variants with `--set matrix.variants.NAME=null`."
        raise InputError("--outputs belongs to one engine, and this run has several rows.", fix)
    return in_parallel(workspace, jobs, options.jobs)


def _job(workspace: Workspace, loaded: LoadedRecipe, owners: dict[str, Path]) -> Callable[[], Report]:
    row = Row(workspace, loaded.recipe.name, loaded.row, loaded.path)
    owner = owners.setdefault(scope_of(loaded).lower(), loaded.path)
    if owner == loaded.path:
        return partial(row.run, loaded)
    message = (
        f"{display(loaded.path)} and {display(owner)} are both named {loaded.recipe.name}, and would share a folder."
    )
    return partial(row.refuse, InputError(message, "Give one of them another `name`."))


def _unloadable(workspace: Workspace, path: Path, error: InputError) -> Report:
    name = recipe_name(path)
    row, folder = Row(workspace, name, None, path), workspace.options.artifacts / name
    if not os.path.exists(path):  # noqa: PTH110 - a mistyped path must not undo another recipe's result
        return row.refuse(error)
    for report in folder.glob("*/report.json"):
        if report.parent.name != "last-accepted" and not report.parent.name.startswith("."):
            ArtifactFolder(report.parent, workspace.cache).retract()
    return row.fail(error)
