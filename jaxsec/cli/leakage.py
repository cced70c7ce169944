"""`jaxsec leakage`."""

import argparse
import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from jaxsec import settings
from jaxsec.cli import inputs, runtime
from jaxsec.errors import InputError
from jaxsec.leakage.config import Config

if TYPE_CHECKING:
    import jax
    from jax.sharding import Mesh

    from jaxsec.core.corpus import Corpus
    from jaxsec.core.language import LanguageModel
    from jaxsec.report import Report
    from jaxsec.runtime.runner import Progress

_TEXT_FLAGS = (
    "auxiliary",
    "training_text",
    "holdout_text",
    "canaries",
    "text_field",
    "record_per_file",
)


def add_command(commands: Any) -> None:
    summary = "measure how much of its training text a language model gives away"
    parser = commands.add_parser("leakage", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)

    add = parser.add_argument_group("models").add_argument
    add("--model", metavar="HUB_ID|FOLDER", help="the model or LoRA adapter to audit")
    add("--base", metavar="HUB_ID|FOLDER", help="the model that it was fine-tuned from, if any")
    add("--revision", metavar="NAME", help="the branch, tag or commit of --model on the hub")
    add(
        "--demo",
        action="store_true",
        help="first train on made-up text with canaries: a tiny new model, or a copy of --model",
    )

    add = parser.add_argument_group("text: lines, JSON, chats, a table, or a folder").add_argument
    add("--training-text", metavar="FILE", help="what the model was trained on; all of it is read")
    add("--holdout-text", metavar="FILE", help="the control: like text that the model never saw")
    add("--auxiliary", metavar="FILE", help="text like the training text, for a blind search")
    add("--canaries", metavar="FILE", help="those planted in the training text, as JSON Lines")
    add("--text-field", metavar="NAME", help="the key or column that holds it (default: text)")
    add("--record-per-file", action="store_true", help="take each text file whole, not by lines")
    runtime.add_shared_flags(parser)
    parser.add_argument_group("membership inference").add_argument(
        "--fail-above-membership",
        type=settings.rate,
        metavar="RATE",
        help="as --fail-above, for the membership signal: 2 × AUC − 1, which is 0 for none",
    )
    settings.add_flags(parser, Config)


def run(flags: argparse.Namespace) -> int:
    _config(flags)
    return runtime.run_once(flags, evaluate)


def evaluate(flags: argparse.Namespace, mesh: "Mesh", progress: "Progress | None") -> "Report":
    import jax

    from jaxsec import leakage
    from jaxsec.data.text import load_corpus
    from jaxsec.leakage.inputs import check_corpus

    config = _config(flags)
    if not flags.demo:
        corpus = load_corpus(
            flags.auxiliary,
            training=flags.training_text,
            holdout=flags.holdout_text,
            canaries=flags.canaries,
            field=flags.text_field or "text",
            record_per_file=flags.record_per_file,
        )
        check_corpus(corpus)
    model = _model(flags) if flags.model else None
    runtime.load_page_libraries()
    key = jax.random.key(flags.seed)
    if flags.demo:
        config = dataclasses.replace(config, base=model)
        model, corpus = _demonstration(key, model, flags.seed, progress)
    assert model
    return leakage.evaluate(key, model, corpus, config, mesh=mesh, progress=progress)


def _model(flags: argparse.Namespace) -> "LanguageModel":
    from jaxsec.models import language

    if flags.base or flags.revision:
        return language.load(flags.model, base=flags.base, revision=flags.revision)
    return inputs.language_model(flags.model)


def _config(flags: argparse.Namespace) -> Config:
    """The settings, or an `InputError` for flags that do not fit together."""
    for name in (*_TEXT_FLAGS, "base") if flags.demo else ():
        if getattr(flags, name):
            raise InputError(f"--demo makes its own text; leave out --{name.replace('_', '-')}.")
    if not flags.model and (flags.revision or not flags.demo):
        raise InputError("--model is missing; give it, or try --demo alone.")
    searched, owned = (flags.demo or bool(text) for text in (flags.auxiliary, flags.training_text))
    if not searched and not owned:
        raise InputError("--training-text or --auxiliary is missing; give one, or try --demo.")
    if flags.fail_above is not None and not (owned or flags.canaries):
        raise InputError("--fail-above needs verified finds; give --training-text or --canaries.")
    if flags.fail_above_membership is not None and not owned:
        raise InputError("--fail-above-membership needs members; give --training-text.")
    config = settings.from_flags(Config, flags)
    given = [name for name in vars(config) if getattr(flags, name, None) is not None]
    # Whether the model brings its own base is known only once it is loaded.
    config.refuse_unused(searched=searched, owned=owned, based=True, given=given)
    return config


def _demonstration(
    key: "jax.Array", start: "LanguageModel | None", seed: int, progress: "Progress | None"
) -> tuple["LanguageModel", "Corpus"]:
    """A model that was trained on made-up records and canaries, and the text to audit it with."""
    import jax

    from jaxsec import leakage
    from jaxsec.data.field_notes import field_notes
    from jaxsec.models import language

    canary_key, plant_key, weights_key, train_key = jax.random.split(jax.random.fold_in(key, 1), 4)
    members, epochs = (100, 6) if start else (200, 25)
    records = field_notes(1000 + members, seed)
    auxiliary, holdout = records[:600], records[600:1000]
    canaries = leakage.make_canaries(canary_key)
    training = leakage.plant(plant_key, records[1000:], canaries)
    start = start or language.create(weights_key, auxiliary, vocabulary=512, width=96)
    shown = progress and functools.partial(progress, "Training the model to audit")
    model, _ = leakage.fine_tune(train_key, start, training, epochs=epochs, progress=shown)
    corpus = leakage.Corpus(auxiliary, training, holdout, canaries, "made-up field notes")
    return model._replace(name=f"{start.name}, trained on them"), corpus
