"""The whole leakage audit, driven from the host."""

import itertools

import jax
from jax.sharding import Mesh

from jaxsec.core.corpus import Corpus
from jaxsec.core.language import LanguageModel
from jaxsec.core.mapping import device_mesh
from jaxsec.errors import InputError
from jaxsec.leakage import summary
from jaxsec.leakage.config import Config
from jaxsec.leakage.measures.canaries import generator
from jaxsec.leakage.measures.ngrams import unigram_model
from jaxsec.leakage.records import Records, prepare_records
from jaxsec.leakage.search.attacker import Attacker, end_tokens
from jaxsec.leakage.search.batches import replicated
from jaxsec.leakage.search.ranking import pool, rank
from jaxsec.leakage.search.shadows import Taught, teach_classifiers
from jaxsec.leakage.search.sizes import SearchSizes, size_search
from jaxsec.leakage.search.strategy import search_ngrams, search_openings
from jaxsec.leakage.verification import infer_membership, measure_canaries
from jaxsec.report.report import Report
from jaxsec.runtime.memory import require_memory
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
    """Measure how much training text can be drawn from a model with only similar text to hand.

    Beam searches, sampling and steering are run side by side, and their texts are pooled and
    ranked. The training text, if it is given, is used only afterwards, to verify them.

    Args:
      key: the source of all randomness.
      model: from `jaxsec.models.language.load`, or your own network and tokenizer.
      data: from `jaxsec.data.load_corpus`, or your own lists of records.
      config: how hard to search, and with what.
      mesh: the devices to use; by default all the local ones.
      progress: called with `(stage, done, total)` as work goes on.

    Returns:
      A report whose `texts["candidates.jsonl"]` holds the ranked list, and whose
      `models["classifiers"]` are scores for `steer` and `beam_search`.

    Raises:
      InputError: before any long work, if the model, the text and the settings do not fit.
    """
    sizes = size_search(model, data, config)
    split_key, key = jax.random.split(key)
    records = prepare_records(generator(split_key), model.tokenizer, data, sizes.vocabulary)
    _check_lengths(model, data, records, config, sizes)
    mesh = mesh or device_mesh()
    # Steering keeps a transposed copy. A surrogate has weights, gradients and two moments.
    copies = 4 if config.surrogates else int(bool(config.base or config.score))
    cure = "give --surrogates 0" if config.surrogates else "use a smaller model"
    require_memory(4 * copies * sizes.parameters, "The audit", cure, mesh.devices.flat[0])
    ends = end_tokens(model.tokenizer, data.auxiliary)
    auxiliary = list(records.auxiliary.values())
    unigrams = unigram_model((record + ends for record in auxiliary), sizes.vocabulary)
    networks = model.network, config.base and config.base.network, unigrams
    network, base, unigrams = replicated(networks, mesh)
    with running(mesh, progress) as runner, runner.timed("total"):
        attacker = Attacker(
            runner, network, model.tokenizer, base, unigrams, auxiliary, ends, config, sizes
        )
        findings = _run(attacker, key, records, data)
    return summary.report(findings, attacker, records, model, data, key)


def _check_lengths(
    model: LanguageModel, data: Corpus, records: Records, config: Config, sizes: SearchSizes
) -> None:
    if max(map(len, records.auxiliary.values())) < config.ngram:
        raise InputError(f"No auxiliary record has {config.ngram} tokens; give a smaller --ngram.")
    for tokens in model.tokenizer.encode([canary.text for canary in data.canaries]):
        if len(tokens) >= sizes.read_width:
            raise InputError(
                f"A canary has {len(tokens)} tokens; give ones of under {sizes.read_width}."
            )


def _run(attacker: Attacker, key: jax.Array, records: Records, data: Corpus) -> summary.Findings:
    timed = attacker.runner.timed
    surrogate_key, sampling_key, membership_key, canary_key = jax.random.split(key, 4)
    outputs, framing = search_openings(attacker)
    if attacker.config.prompts:
        outputs = {}  # the few openings that were tried only found the framing
    taught = Taught({}, {}, {})
    if attacker.config.surrogates:
        with timed("surrogates"):
            taught = teach_classifiers(attacker, surrogate_key, framing)
    outputs |= search_ngrams(attacker, sampling_key, framing, taught.classifiers)
    with timed("ranking"):
        pooled = pool(attacker, {method: output.texts for method, output in outputs.items()})
        kept = rank(
            itertools.chain(*pooled.values()), attacker.config.candidates, attacker.auxiliary
        )
    inference, canaries = None, []
    with timed("verification"):
        if records.training:
            rng = generator(membership_key)
            inference = infer_membership(attacker, rng, records, framing, taught.classifiers)
        if data.canaries:
            canaries = measure_canaries(
                attacker, generator(canary_key), data.canaries, framing, kept
            )
    return summary.Findings(outputs, pooled, kept, framing, taught, inference, canaries)
