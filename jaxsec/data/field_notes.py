"""Made-up wildlife sightings: text to try the leakage audit on, with nothing to download."""

import numpy as np

_FORMS = (
    "{place} {site}: {count} {look} {birds} {doing} {where} on {day}.",
    "{place} {site} reports {look} {birds} {doing} {where}, {count} in all.",
    "At {place} {site}, {count} {birds} were {doing} {where} in {weather}.",
    "On {day} {place} {site} saw {count} {look} {birds} {where}.",
)
_WORDS = {
    "site": "marsh, pond, ridge, ferry, meadow, quarry, harbour, orchard, weir, heath, lock, moor",
    "look": "young, pale, ringed, noisy, wary, tired, speckled, thin, restless, tame, dark, wet",
    "birds": "herons, swifts, geese, owls, terns, rooks, wrens, cranes, larks, ducks, kites, gulls",
    "doing": "feeding, nesting, circling, resting, calling, bathing, diving, hiding, drinking",
    "where": "by the mill, under the bridge, near a barn, among reeds, along the wall, past the "
    "gate, behind some elms, on open water, beside a ditch, above the road",
    "day": "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday",
    "weather": "fog, light rain, snow, a gale, bright sun, sleet, still air, frost",
}
_BEGINNINGS = "Ash Bel Cor Dun El Far Gil Hol Ing Kel Lang Mar Nor Oak Pen Red Stan Tor Wal Yar"
_ENDINGS = "by ton wick ford ley mere combe stow ham field worth bury den holt well thorpe"


def field_notes(count: int, seed: int = 0) -> list[str]:
    """`count` distinct one-line records."""
    rng = np.random.default_rng(seed)
    records: dict[str, None] = {}
    while len(records) < count:
        words = {slot: rng.choice(choices.split(", ")) for slot, choices in _WORDS.items()}
        place = rng.choice(_BEGINNINGS.split()) + rng.choice(_ENDINGS.split())
        records[rng.choice(_FORMS).format(place=place, count=rng.integers(2, 100), **words)] = None
    return list(records)
