"""Running plans into a store: a new one, an unfinished one, or one that has been damaged.

The manifest is written first, and then the labels and the chunks. Only when all are in does the
folder become a Zarr group, so nothing opens an unfinished store by mistake. The seal comes last.
"""

import concurrent.futures
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

import xarray as xr

from jaxvdbe.core.errors import Refusal
from jaxvdbe.core.results import Backend
from jaxvdbe.sweeps import describe
from jaxvdbe.sweeps.dispatch import Crew
from jaxvdbe.sweeps.hardware import Choice
from jaxvdbe.sweeps.plan import Plan
from jaxvdbe.sweeps.store import disk, manifest
from jaxvdbe.sweeps.store.group import GroupSink, chunk_for
from jaxvdbe.sweeps.store.manifest import FORMAT, MANIFEST, SPARE, Manifest
from jaxvdbe.sweeps.store.reading import opened
from jaxvdbe.sweeps.store.seal import SEAL, Seal, as_json, crc, parsed, read_seal, with_checksum

_GROUP = {"zarr_format": 2}


def run_to_store(
    plans: list[Plan], crew: Crew, folder: Path, progress: bool | None, backend: str
) -> xr.DataTree:
    """Do the runs that the store lacks, and open it. A refusal leaves the folder untouched."""
    wanted = _describe(plans, crew.hardware.provenance)
    if (found := manifest.read_manifest(folder)) is None:
        choices = _for_all(plans, crew, backend)
        held = with_checksum(wanted | {"backend": asdict(choices[0].backend)})
        sinks = [_sink(folder, plan, held) for plan in plans]
    else:
        manifest.check_same_sweep(folder, found, wanted)
        held, seal = found, read_seal(folder)
        sinks = [_sink(folder, plan, held) for plan in plans]
        for sink in sinks:
            sink.keep_sound_chunks(seal)
        if any(sink.missing() for sink in sinks):
            manifest.check_same_machine(folder, held, crew.hardware.provenance)
            choices = _going_on(plans, crew, backend, manifest.backend_of(held))
        elif seal and _has_sound_labels(folder, seal, sinks):
            return opened(folder, seal)
        else:
            choices = [Choice(manifest.backend_of(held))] * len(plans)
    for sink, choice in zip(sinks, choices, strict=True):
        sink.choice = choice
    return opened(folder, _fill(folder, held, sinks, crew, progress))


def _describe(plans: list[Plan], provenance: dict[str, str]) -> Manifest:
    """The manifest, less the back end."""
    return {
        "jaxvdbe_format": FORMAT,
        "provenance": provenance,
        "sweeps": {plan.group: describe.settings(plan) for plan in plans},
        "code": {plan.group: plan.setup.code for plan in plans},
        "chunks": {plan.group: list(chunk_for(plan)) for plan in plans},
    }


def _sink(folder: Path, plan: Plan, held: Manifest) -> GroupSink:
    if held["jaxvdbe_format"] > 1:
        return GroupSink(folder, plan, tuple(held["chunks"][plan.group]), checksums=True)
    steps = parsed(disk.read_file(folder / plan.group / "steps/.zarray"))
    return GroupSink(folder, plan, tuple(steps.get("chunks", chunk_for(plan))), checksums=False)


def _has_sound_labels(folder: Path, seal: Seal, sinks: list[GroupSink]) -> bool:
    read_already = {name for sink in sinks for name in sink.ledger}
    return not seal.damaged(folder, seal.ledger.keys() - read_already)


def _fill(
    folder: Path, held: Manifest, sinks: list[GroupSink], crew: Crew, progress: bool | None
) -> Seal:
    disk.make_folder(folder)
    with disk.locked(folder):
        if manifest.read_manifest(folder) not in (None, held):
            raise Refusal(f"{folder} was begun by another process meanwhile: run this again")
        disk.remove_drafts(folder)
        disk.write_files(folder, dict.fromkeys([MANIFEST, SPARE], as_json(held)))
        # The many small files mostly wait for the disk, which they can do beside the runs.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            labels = pool.submit(_write_labels, folder, held, sinks)
            crew.fill([*sinks], progress)
        seal = _finish(folder, labels.result(), sinks)
        (folder / SPARE).unlink()
    return seal


def _write_labels(folder: Path, held: Manifest, sinks: list[GroupSink]) -> Seal:
    """Attributes, arrays' metadata and coordinates. Without groups, xarray opens none of them."""
    metadata: dict[str, Any] = {MANIFEST: held}
    files: dict[str, bytes] = {}
    for sink in sinks:
        attributes = describe.attributes(sink.plan, held["provenance"], manifest.backend_of(held))
        own_metadata, coordinates = sink.labels(attributes)
        metadata |= own_metadata
        files |= coordinates
    files |= {name: as_json(value) for name, value in metadata.items()}
    disk.write_files(folder, files)
    return Seal(metadata, {name: crc(content) for name, content in files.items()})


def _finish(folder: Path, labels: Seal, sinks: list[GroupSink]) -> Seal:
    places = [PurePosixPath(sink.plan.group) for sink in sinks]
    groups = {str(x / ".zgroup"): _GROUP for place in places for x in (place, *place.parents)}
    files = dict.fromkeys(groups, as_json(_GROUP))
    ledger = {name: value for sink in sinks for name, value in sink.ledger.items()}
    ledger |= labels.ledger | {name: crc(content) for name, content in files.items()}
    seal = Seal(labels.metadata | groups, ledger)
    disk.write_files(folder, files)
    disk.write_files(folder, {SEAL: seal.content()})
    return seal


def _for_all(plans: list[Plan], crew: Crew, wanted: str) -> list[Choice]:
    """A store has one back end, so one pair that needs XLA takes all the others there."""
    choices = []
    for plan in plans:
        choices.append(choice := crew.choose(plan, wanted))
        if choice.backend.name == "xla":
            cause = f"in {plan.group}, " if len(choices) > 1 else ""
            return [Choice(Backend("xla", cause + choice.backend.reason))] * len(plans)
    return choices


def _going_on(plans: list[Plan], crew: Crew, wanted: str, begun: Backend) -> list[Choice]:
    """The back end that began the store, or a refusal."""
    mixing = f"the store was begun on {begun.name}, and another back end would mix results"
    if wanted not in ("auto", begun.name):
        raise Refusal(f"{mixing}: leave backend out, or choose another path")
    try:
        return [crew.choose(plan, begun.name)._replace(backend=begun) for plan in plans]
    except Refusal as error:
        raise Refusal(f"{mixing}: {error}") from None
