"""The whole leakage audit, driven from the host."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsec.core.corpus import Corpus
from jaxsec.core.language import LanguageModel
from jaxsec.core.mapping import device_mesh
from jaxsec.leakage.config import SECRETS, Config
from jaxsec.leakage.inputs import Records, check_base, check_corpus, sort_records
from jaxsec.leakage.measures.canaries import generator
from jaxsec.leakage.owner.audit import audit_records
from jaxsec.leakage.owner.canaries import measure_canaries
from jaxsec.leakage.reader.teacher_forcing import Reader, replicated
from jaxsec.leakage.reporting import summary
from jaxsec.leakage.reporting.owner_figures import owner_part, records_csv
from jaxsec.leakage.reporting.part import Part
from jaxsec.leakage.reporting.search_figures import search_part
from jaxsec.leakage.search.run import equip, search
from jaxsec.report.report import Report
from jaxsec.runtime.runner import Progress, running


def evaluate(
    key: jax.Array,
    model: LanguageModel,
    data: Corpus,
    config: Config = Config(),  # noqa: B008 (frozen)
    *,
    mesh: Mesh | None = None,
    progress: Progress | None = None,
) -> Report:
    """Measure how much of its training text a model gives away, and to whom.

    With training text, the owner's audit reads every record whole. It finds those that greedy
    decoding gives from their own prefix, and runs membership inference. With auxiliary text, a
    blind search shows what an outsider finds. That search never sees the training text.

    Args:
      key: the source of all randomness.
      model: from `jaxsec.models.language.load`, or your own network and tokenizer.
      data: from `jaxsec.data.load_corpus`, or your own lists of records.
      config: what to look for, and how hard to search.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Returns:
      A report. `texts["records.csv"]` has each training record's scores, and
      `texts["candidates.jsonl"]` the search's ranked list. `models["classifiers"]` are scores for
      `steer` and `beam_search`.

    Raises:
      InputError: before any long work, if the model, the text and the settings do not fit.
    """
    check_corpus(data)
    searched, owned = data.auxiliary is not None, data.training is not None
    base, mesh = config.base or model.base, mesh or device_mesh()
    config.refuse_unused(searched=searched, owned=owned, based=bool(base))
    split_key, search_key, owner_key, canary_key = jax.random.split(key, 4)
    records = sort_records(generator(split_key), data)
    if base:
        check_base(model, base, records)
        base = base._replace(network=replicated(base.network, mesh))
    config = dataclasses.replace(config, base=base)
    model = model._replace(network=replicated(model.network, mesh))
    readers = [Reader(mesh, each.network, config.window) for each in (model, base) if each]
    parts = [Part(configuration=_configuration(key, model, data, records, config, mesh))]
    parts[0].notes = records.notes

    owner = blind = touched = None
    with running(mesh, progress) as runner, runner.timed("total"):
        # A job is a batch already. Under `vmap`, each write to its cache would copy all of it.
        runner.chunk_size = 1
        attacker = equip(runner, model, readers, records, config) if searched else None
        if owned:
            with runner.timed("verification"):
                owner = audit_records(generator(owner_key), runner, model, readers, records, config)
            parts.append(owner_part(owner, model, records, config, readers[0].window))
        if attacker:
            blind = search(attacker, search_key, model, records)
        with runner.timed("verification"):
            if blind:
                part, touched = search_part(blind, model, records, owner)
                parts.append(part)
            if data.canaries:
                written = [candidate.text for candidate in blind.everything] if blind else []
                rng = generator(canary_key)
                canaries = measure_canaries(rng, model, readers[0], data.canaries, written)
                parts.append(summary.canary_part(canaries, alone=not owned))
    if owner:
        parts[1].metrics.setdefault("records_recovered", parts[1].metrics["records_extractable"])
        parts[1].texts["records.csv"] = records_csv(owner, records, data, touched)
    return summary.joined(
        parts,
        timings=runner.seconds,
        models={"classifiers": blind.taught.classifiers if blind else {}},
        inputs=data.files,
    )


def _configuration(
    key: jax.Array, model: LanguageModel, data: Corpus, records: Records, config: Config, mesh: Mesh
) -> dict[str, Any]:
    counts = {name: len(getattr(records, name)) for name in ("auxiliary", "training", "control")}
    # A pattern may spell out a secret, so it is text like any other.
    patterns = [
        each if config.show_text or each in SECRETS else "your own" for each in config.secrets
    ]
    return {
        "data": data.name,
        "records": counts,
        "model": {"name": model.name, "revision": model.revision, "context": model.network.context},
        **vars(config),
        "own_prompts": list(config.prompts),
        "secrets": patterns,
        "base": config.base and config.base.name,
        "score": config.score and "your own",
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "devices": [device.device_kind for device in mesh.devices.flat],
    }
