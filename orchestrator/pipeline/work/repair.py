"""Repairs the prepared model, and compares the result with the original."""

import math
from itertools import islice

import numpy as np
import onnx_ir as ir

from orchestrator.core.findings import Finding
from orchestrator.core.repairs import Repair
from orchestrator.graph.blocks.find import find_blocks
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import CannotRunError, open_session
from orchestrator.graph.files import MODEL_FILE, load_model, save_model
from orchestrator.graph.outline import NodeInfo, Outline
from orchestrator.graph.prepare.inference import infer_all_types
from orchestrator.graph.prepare.normalise import facts_of, prepare_file, upgrade
from orchestrator.graph.repairs import dims
from orchestrator.graph.repairs.driver import LEAST_OPSET, Repairer
from orchestrator.graph.repairs.kernels import lost_kernels, quantised_layers
from orchestrator.graph.repairs.noise import fix_noise, random_finding, random_nodes
from orchestrator.graph.repairs.scatter import ScatterReduction
from orchestrator.graph.support.forms import depends_on_bounds
from orchestrator.graph.support.release import Release
from orchestrator.graph.support.view import View
from orchestrator.graph.values import ORIGIN, name_of
from orchestrator.pipeline.stages.repair import Agreement, Params, ReferenceParams, Repaired
from orchestrator.pipeline.task import Job, Notes
from orchestrator.pipeline.work.reference import as_exported
from orchestrator.samples.store import Array, read_folder

_MOST_SAMPLES = 4


def run(job: Job[Params]) -> Repaired:
    params, model = job.params, load_model(job.files["model"] / MODEL_FILE)
    random, noise = [name_of(node) for node in random_nodes(View(model, params.release))], []
    if random and params.enabled:
        noise = fix_noise(model := upgrade(model, LEAST_OPSET, 0, "The model", []))
    limited = depends_on_bounds(View(model, params.release))
    repairs = noise + _repair_dimensions(model, params)
    if repairs:
        infer_all_types(model)
    repairer, quantised = Repairer(model, params.release, params.bounds), quantised_layers(model)
    if params.enabled:
        repairer.repair()
    else:
        repairer.survey()
    if repairs := repairs + repairer.repairs:
        save_model(repairer.model, job.out, inline_limit=0)
        _outline(repairer.model, Outline.load(job.files["model"] / "outline.json")).save(job.out / "outline.json")
    findings = repairer.findings(plugins=params.plugins) + ([random_finding(random, noise)] if random else [])
    findings += lost_kernels(quantised, repairer.model) if repairs else []
    facts = facts_of(repairer.model, findings + _newer_opset(repairer.model, params.release))
    limited = limited or any(each.name == ScatterReduction.name for each in repairs)
    return Repaired(**dict(facts), repairs=repairs, random=bool(random), needs_bounds=limited)


def _repair_dimensions(model: ir.Model, params: Params) -> list[Repair]:
    repairs = [dims.untie(model, params.untied)] if params.untied else []
    if params.baked_batch:
        repairs.append(dims.free_batch(model, params.baked_batch))
    return repairs + ([dims.pin(model, params.pinned)] if params.pinned else [])


def _outline(model: ir.Model, before: Outline) -> Outline:
    """The user's nodes stay in it, so that an override still selects what took their place."""
    known, added = {info.name: info for info in before.nodes}, []
    for node in (node for node in model.graph.all_nodes() if node.name not in known):
        origin = known.get(node.metadata_props.get(ORIGIN, ""), NodeInfo(name="", op=""))
        added.append(origin.model_copy(update={"name": name_of(node), "op": node.op_type, "aliases": []}))
    return before.model_copy(update={"nodes": before.nodes + added, "blocks": find_blocks(model)})


def _newer_opset(model: ir.Model, release: Release) -> list[Finding]:
    opset, newest = model.opset_imports[""], release.newest_opset
    if newest is None or opset <= newest:
        return []
    message = f"The model has opset {opset}, and {release.title} is documented up to {newest}. Its parser goes by "
    message += "operator, so each node was checked by itself."
    return [Finding(code="newer-opset", severity="info", message=message)]


def as_reference(job: Job[ReferenceParams]) -> Notes:
    model = prepare_file(job.files["model"], job.hints["label"], LEAST_OPSET, job.params.frozen).model
    if job.params.fixed_noise:
        fix_noise(model)
    if job.params.baked_batch:
        dims.free_batch(model, job.params.baked_batch)
        infer_all_types(model)
    save_model(emulation_graph(model, rounded=False), job.out, inline_limit=0)
    return Notes()


def compare(job: Job[None]) -> Agreement:
    """Both unrounded, so that what differs is the repairs' doing."""
    repaired = emulation_graph(load_model(job.files["repaired"] / MODEL_FILE), rounded=False)
    feeds, errors = list(islice(read_folder(job.files["samples"]), _MOST_SAMPLES)), []
    try:
        with as_exported(job.files["model"], "the model") as session:
            expected = [session.run(feed) for feed in feeds]
        with open_session(repaired, "the repaired model") as session:
            for feed, wanted in zip(feeds, expected, strict=True):
                errors += [(relative_error(got, wanted[name]), name) for name, got in session.run(feed).items()]
    except CannotRunError:  # A plugin keeps both from running. The verdict's own reference still judges the engine.
        return Agreement()
    error, output = max(errors)
    return Agreement(samples=len(feeds), error=error if math.isfinite(error) else None, output=output)


def relative_error(got: Array, wanted: Array) -> float:
    """The largest difference over the largest magnitude. Infinity where the shapes or the finite places differ."""
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    if got.shape != wanted.shape or (np.isfinite(got) != (finite := np.isfinite(wanted))).any():
        return math.inf
    return float(np.abs(got[finite] - wanted[finite]).max(initial=0) / (np.abs(wanted[finite]).max(initial=0) or 1))
