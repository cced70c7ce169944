"""Which attacks and defences an evaluation runs, from their names, objects and options."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jaxsec import settings
from jaxsec.errors import InputError
from jaxsec.experiment.attack import Attack
from jaxsec.experiment.catalogue import Catalogue, one_or_more
from jaxsec.experiment.defence import Defence
from jaxsec.experiment.task import Task


def select_attacks(
    catalogue: Catalogue,
    given: Any,
    config: Any,
    tasks: Sequence[Task],
    without: Sequence[str] = (),
    usual: Callable[[Attack], bool] = lambda attack: True,
) -> tuple[list[Attack], list[str]]:
    """The attacks to run, and a doubt if a default one is not among them.

    `"default"` stands for every built-in attack that supports a task and is `usual`, less those in
    `without`. An attack takes options from `config` if both inherit them from one class. Options
    that reach no attack are refused.
    """
    built_in = [_configured(catalogue.find(name)(), config) for name in catalogue.entries]
    defaults = [a for a in built_in if any(map(a.supports, tasks)) and usual(a)]
    items = one_or_more("default" if given is None else given)
    chosen = {a.name: a for a in defaults if "default" in items and a.name not in without}
    for item in (item for item in items if item != "default"):
        attack = _configured(_made(catalogue, item, Attack), config)
        _require_support(attack, catalogue, tasks)
        chosen[attack.name] = attack
    order = [attack.name for attack in built_in]  # later ones start from earlier ones' edits
    attacks = sorted(chosen.values(), key=lambda a: [*order, a.name].index(a.name))
    if not attacks:
        raise InputError("No attack suits this model; give one of your own.")

    for kind in (kind for attack in built_in for kind in _shared_options(attack, config)):
        used = any(isinstance(attack, kind) for attack in attacks)
        if not used and (unused := settings.flags_changed(config, kind)):
            raise InputError(f"{unused[0]} is for an attack that is not being run; drop it.")
    for attack in attacks:
        attack.check(next(filter(attack.supports, tasks)))
    left_out = [attack.title.lower() for attack in defaults if attack.name not in chosen]
    doubt = f"The search left out {' and '.join(left_out)}; run with the default attacks too."
    return attacks, [doubt] * bool(left_out)


def select_defences(catalogue: Catalogue, given: Any, task: Task) -> list[Defence]:
    """`"all"` stands for every built-in defence that applies."""
    items = one_or_more(given or [])
    every = [catalogue.find(name)() for name in catalogue.entries if "all" in items]
    chosen = {d.name: d for d in every if d.in_all and d.supports(task)}
    for item in (item for item in items if item != "all"):
        defence = _made(catalogue, item, Defence)
        _require_support(defence, catalogue, [task])
        chosen[defence.name] = defence
    return list(chosen.values())


def _made(catalogue: Catalogue, item: Any, kind: type) -> Any:
    if isinstance(item, str):
        return catalogue.with_options(item)
    if not isinstance(item, kind):
        raise InputError(f"{item!r} is no {catalogue.kind}; give a name, or an `{kind.__name__}`.")
    return item


def _require_support(part: Attack | Defence, catalogue: Catalogue, tasks: Sequence[Task]) -> None:
    if not any(map(part.supports, tasks)):
        needs = getattr(part, "needs", None)
        cure = f"it needs {needs}" if needs else "drop it"
        raise InputError(
            f"The {catalogue.kind} {part.name.replace('_', '-')} does not apply to this "
            f"evaluation with this model and these settings; {cure}."
        )


def _shared_options(attack: Attack, config: Any) -> list[type]:
    return [kind for kind in type(attack).__mro__[:-1] if isinstance(config, kind)]


def _configured(attack: Any, config: Any) -> Any:
    kinds = _shared_options(attack, config)
    given = {name for kind in kinds for name in settings.changed(config, kind)}
    if not given:
        return attack
    for name in given.intersection(settings.changed(attack)):
        if getattr(attack, name) != getattr(config, name):
            raise InputError(f"{name} is set for {attack.name} twice, differently; keep one.")
    return dataclasses.replace(attack, **{name: getattr(config, name) for name in given})
