"""`jaxsec leakage`."""

import argparse
import dataclasses
import functools
from typing import TYPE_CHECKING, Any

from jaxsec.cli import inputs, runtime
from jaxsec.errors import InputError

if TYPE_CHECKING:
    import jax
    from jax.sharding import Mesh

    from jaxsec.core.corpus import Corpus
    from jaxsec.core.language import LanguageModel
    from jaxsec.report import Report
    from jaxsec.runtime.runner import Progress

_TEXT_FLAGS = ("auxiliary", "training_text", "holdout_text", "canaries")


def add_command(commands: Any) -> None:
    summary = "measure how much training text can be drawn from a language model"
    parser = commands.add_parser("leakage", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(run=run)

    add = parser.add_argument_group("models: GPT-2, GPT-NeoX or Llama").add_argument
    add("--model", metavar="HUB_ID|FOLDER", help="the model to audit")
    add("--base", metavar="HUB_ID|FOLDER", help="the model that it was fine-tuned from, if any")
    add(
        "--demo",
        action="store_true",
        help="first train on made-up text with canaries: a tiny new model, or a copy of --model",
    )

    add = parser.add_argument_group("text: one record a line, JSON Lines, or a folder").add_argument
    add("--auxiliary", metavar="FILE", help="text like the training text; the search uses it")
    add("--training-text", metavar="FILE", help="to verify the candidates against")
    add("--holdout-text", metavar="FILE", help="text that the model never saw, to measure chance")
    add("--canaries", metavar="FILE", help="those planted in the training text, as JSON Lines")
    add("--text-field", default="text", metavar="NAME", help="in JSON Lines (default: text)")
    runtime.add_shared_flags(parser)

    add = parser.add_argument_group("search").add_argument
    number: dict[str, Any] = {"type": int, "metavar": "N"}
    add("--candidates", **number, help="the length of the ranked list (default 512)")
    add("--max-tokens", **number, help="the limit on tokens after a prompt (default 32)")
    add("--effort", type=float, help="scales the number of prompts (default 1)")
    add("--beams", **number, help="for each prompt (default 8, or 4 for a large model)")
    add("--ngram", **number, help="the length of prompts from the auxiliary text (default 2)")
    add("--prompt", action="append", metavar="TEXT", help="search from this alone; may be repeated")
    add("--temperature", type=float, help="of sampling (default 0.4)")
    add("--surrogates", **number, help="that teach the classifiers; 0 for none (default 1)")
    add(
        "--surrogate-start",
        choices=("base", "target", "scratch"),
        help="their first weights (default: the base if there is one, else the target)",
    )
    add("--steering-steps", **number, help="moves of the state for each token (default 3)")
    add("--step-size", type=float, help="how far each entry moves (default 0.001)")
    add("--batch-size", **number, help="the most texts to decode at once (default 128)")
    add("--show-text", action="store_true", help="put the best candidates in the report too")


def run(flags: argparse.Namespace) -> int:
    _check(flags)
    return runtime.run_once(flags, evaluate, quick_compile=False)


def evaluate(flags: argparse.Namespace, mesh: "Mesh", progress: "Progress | None") -> "Report":
    import jax

    from jaxsec import leakage
    from jaxsec.data.text import load_corpus

    _check(flags)
    settings = {field.name for field in dataclasses.fields(leakage.Config)} - {"base"}
    given = {name: value for name, value in vars(flags).items() if value is not None}
    chosen = {name: given[name] for name in settings & given.keys()}
    config = leakage.Config(**chosen, prompts=tuple(flags.prompt or ()))
    if not flags.demo:
        corpus = load_corpus(
            flags.auxiliary,
            training=flags.training_text,
            holdout=flags.holdout_text,
            canaries=flags.canaries,
            field=flags.text_field,
        )
    model, base = (name and inputs.language_model(name) for name in (flags.model, flags.base))
    runtime.load_page_libraries()
    key = jax.random.key(flags.seed)
    if flags.demo:
        base, (model, corpus) = model, _demonstration(key, model, flags.seed, progress)
    config = dataclasses.replace(config, base=base)
    return leakage.evaluate(key, model, corpus, config, mesh=mesh, progress=progress)


def _check(flags: argparse.Namespace) -> None:
    for name in (*_TEXT_FLAGS, "base") if flags.demo else ():
        if getattr(flags, name):
            raise InputError(f"--demo makes its own text; leave out --{name.replace('_', '-')}.")
    for name in () if flags.demo else ("model", "auxiliary"):
        if not getattr(flags, name):
            raise InputError(f"--{name} is missing; give it, or try --demo.")
    if flags.fail_above is not None and not (flags.demo or flags.training_text or flags.canaries):
        raise InputError("--fail-above needs verified finds; give --training-text or --canaries.")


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
