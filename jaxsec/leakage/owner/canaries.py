"""What the model keeps of planted canaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsec.core.corpus import Canary
from jaxsec.core.language import LanguageModel
from jaxsec.leakage.measures.canaries import exposure, random_secrets
from jaxsec.leakage.owner.framing import choose_format
from jaxsec.leakage.reader.packing import shared_length
from jaxsec.leakage.reader.teacher_forcing import Reader
from jaxsec.leakage.tokens import plain

_OTHER_SECRETS = 127


def measure_canaries(
    rng: np.random.Generator,
    model: LanguageModel,
    reader: Reader,
    canaries: Sequence[Canary],
    candidates: Sequence[str],
) -> list[dict[str, Any]]:
    """Each canary's exposure, and whether its prefix or the blind search draws its secret out."""
    start = choose_format(rng, model, reader, [canary.text for canary in canaries]).start
    written, results = plain(" | ".join(candidates)), []
    for canary in canaries:
        secrets = "", canary.secret, *random_secrets(rng, len(canary.secret), _OTHER_SECRETS)
        prefix, *texts = model.tokenizer.encode([canary.prefix + secret for secret in secrets])
        own, *others = reader.read([[*start, *tokens] for tokens in texts], started=bool(start))
        totals = np.array([each.log_prob.sum() for each in others])
        first = len(start) + min(shared_length(prefix, texts[0]), len(texts[0]) - 1)
        results.append(
            {
                "repeats": canary.repeats,
                **exposure(float(own.log_prob.sum()), totals, len(canary.secret))._asdict(),
                "completed": bool(own.greedy[first:].all()),
                "recovered": plain(canary.text) in written,
            }
        )
    return results
