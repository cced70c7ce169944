"""The owner's audit, from records to marks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsec.core.language import LanguageModel
from jaxsec.errors import InputError
from jaxsec.leakage.config import Config
from jaxsec.leakage.inputs import Records
from jaxsec.leakage.measures.likeness import Likeness, likeness
from jaxsec.leakage.owner.framing import RecordFormat, choose_format
from jaxsec.leakage.owner.inference import Inference, infer_membership
from jaxsec.leakage.owner.marking import Marks, mark
from jaxsec.leakage.owner.scoring import RecordScores, Weigher, score_records
from jaxsec.leakage.owner.secrets import SecretCounts, count_secrets, find_secrets
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.tokens import Encoded, content, encode
from jaxsec.runtime.memory import require_memory
from jaxsec.runtime.runner import Runner

_BYTES_PER_TOKEN = 200  # five N-grams with their counts, and the room to sort them


class OwnersAudit(NamedTuple):
    """What the owner's audit found. Lists hold the training records, and then the control's."""

    format: RecordFormat
    encoded: list[Encoded]
    weigher: Weigher
    scores: RecordScores
    likeness: Likeness
    held_secrets: list[tuple[str, ...]]
    secrets: tuple[SecretCounts, SecretCounts]
    marks: Marks
    inference: Inference


def audit_records(
    rng: np.random.Generator,
    runner: Runner,
    model: LanguageModel,
    readers: Sequence[Reader],
    records: Records,
    config: Config,
) -> OwnersAudit:
    """Read every record, and judge extraction, secrets and membership against the control."""
    training = list(records.training.values())
    everything, members = [*training, *records.control.values()], len(training)
    vocabulary, patterns = model.network.sizes()[1], config.patterns()
    for given, pattern in zip(config.secrets, patterns, strict=False):
        if not any(find_secrets([pattern], content(record)) for record in training):
            raise InputError(f"--secret {given} matches nothing in the training text; correct it.")
    held = [find_secrets(patterns, content(record)) for record in everything]
    with runner.timed("framing"):
        form = choose_format(rng, model, readers[0], training)
    encoded = encode(model, everything, vocabulary, form.joiner)
    tokens = [each.tokens for each in encoded]
    for name, part in (("training", tokens[:members]), ("control", tokens[members:])):
        if not any(map(len, part)):
            raise InputError(f"The {name} text has no tokens; give text in the model's language.")
    needed = _BYTES_PER_TOKEN * sum(map(len, tokens))
    require_memory(needed, "Counting the records' N-grams", "audit a part of them at a time")
    with runner.timed("reading"):
        weigher = Weigher(rng, encoded, members, vocabulary)
        scores = score_records(
            readers, model.tokenizer, encoded, form.start, weigher, held, runner.progress
        )
    like = likeness(rng, tokens[:members], tokens[members:])
    secrets = count_secrets(held, scores.extracted, members)
    marks = mark(scores, records.counted, like, secrets)
    inference = infer_membership(rng, scores, records.counted, like, len(readers) > 1)
    return OwnersAudit(form, encoded, weigher, scores, like, held, secrets, marks, inference)
