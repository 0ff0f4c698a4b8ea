"""The claims in claims.toml, what the records say of each, and the rule that gives its verdict."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import torch
from lessons import ROOT

from cogbottle.lab.errors import UsageError
from cogbottle.lab.records.results import Record, read_record, scores
from cogbottle.lab.teaching.plots import paired_difference
from cogbottle.sam.recipes.cifar import THRESHOLDS, correlations

SEEN, QUALIFIED = "seen at small scale", "seen at small scale, with reservations"
NOT_SEEN, FULL_SCALE = "not seen", "needs full scale"
NO_RECORD = {
    "live": "no record, measured live",
    "human": "no record, published human data",
    "illustration": "no record, illustrated",
    "cited": "no record, cited only",
}
SHUFFLES = 400
Records = Callable[[str], Record]


@dataclass(frozen=True)
class Claim:
    "An entry of claims.toml, whose opening comment explains the fields."

    title: str
    says: str
    slide: str
    lessons: list[str]
    also_on: list[str] = field(default_factory=list)
    published: str = ""
    table: list[list[str]] = field(default_factory=list)
    clip: dict[str, list[str]] = field(default_factory=dict)
    decided_by: list[dict[str, Any]] = field(default_factory=list)
    also: list[dict[str, Any]] = field(default_factory=list)
    ranking: str = ""
    full: str = ""
    shown: str = ""
    ours: str = ""
    concludes: str = ""
    lesson_sees: bool | None = None


class Finding(NamedTuple):
    text: str
    holds: bool
    records: list[str]


@cache
def declared() -> dict[str, Any]:
    return tomllib.loads((ROOT / "tools/claims.toml").read_text("utf-8"))


def parts() -> dict[str, list[Claim]]:
    return {part["name"]: [Claim(**each) for each in part["claim"]] for part in declared()["part"]}


@cache
def stored(name: str) -> Record:
    return read_record(ROOT / "results" / f"{name}.json")


def _side(side: str, metric: str, records: Records) -> tuple[list[str], dict[int, float]]:
    "The records that `side` names, and its score on each seed."
    pooled, arm, *own_metric = side.split(":")
    names = pooled.split("+")
    by_seed: dict[int, float] = {}
    for record in map(records, names):
        seeds = sorted(run["seed"] for run in record["runs"] if run["arm"] == arm)
        if by_seed.keys() & seeds:
            raise UsageError(f"{side} holds a seed twice")
        by_seed.update(zip(seeds, scores(record, arm, (*own_metric, metric)[0]), strict=True))
    return names, by_seed


def compare(
    records: Records, what: str, metric: str, ours: str, theirs: str, level: bool = False
) -> Finding:
    "The lead of `ours` over `theirs`, on the seeds that they share."
    (our_names, a), (their_names, b) = (_side(side, metric, records) for side in (ours, theirs))
    seeds = sorted(a.keys() & b.keys())
    pairs = [[side[seed] for seed in seeds] for side in (a, b)]
    scale, unit = (1, "") if metric == "sharpness" else (100, "%")
    mean, low, high = (points * scale / 100 for points in paired_difference(*pairs))
    means = " against ".join(f"{scale * fmean(side):.1f}{unit}" for side in pairs)
    what = what.format(
        ours=records(our_names[0])["config"], theirs=records(their_names[0])["config"]
    )
    text = f"{what}: **{mean:+.1f}** ({low:+.1f} to {high:+.1f}); {means}, {len(seeds)} seeds"
    holds = low <= 0 <= high if level else low > 0
    return Finding(text + (", expected level" if level else ""), holds, our_names + their_names)


def _orders(rows: torch.Tensor) -> torch.Tensor:
    "How each row orders each pair of its entries. Two of these multiply to Kendall's tau."
    signs = (rows[:, :, None] - rows[:, None, :]).sign()
    return torch.nn.functional.normalize(signs.flatten(1), dim=1)


def rank(records: Records, name: str) -> Finding:
    "Whether forgetting, at its best threshold, orders the runs better than flatness and luck do."
    record = records(name)
    runs = [run["metrics"] for run in record["runs"]]
    accuracy = torch.tensor([run["accuracy"] for run in runs])
    entries = torch.tensor([[run[threshold] for run in runs] for threshold in THRESHOLDS])
    draws = torch.Generator().manual_seed(0)  # the lesson's shuffles
    shuffled = [accuracy[torch.randperm(len(runs), generator=draws)] for _ in range(SHUFFLES)]
    taus = (_orders(torch.stack([accuracy, *shuffled])) @ _orders(entries).T).amax(1)
    best, luck = float(taus[0]), float(taus[1:].quantile(0.95))
    flatness = -correlations(record)["sharpness"]
    seeds = len({run["seed"] for run in record["runs"]})
    text = (
        f"Kendall's τ with test accuracy: **{best:+.2f}** for forgetting at its best threshold, "
        f"{flatness:+.2f} for flatness and {luck:+.2f} for luck; {len(runs)} runs, {seeds} seeds"
    )
    return Finding(text, best > max(flatness, luck), [name])


def findings(claim: Claim, records: Records = stored) -> tuple[list[Finding], list[Finding]]:
    "Those that decide the claim, and the others."
    deciding = [compare(records, **each) for each in claim.decided_by]
    if claim.ranking:
        deciding.append(rank(records, claim.ranking))
    return deciding, [compare(records, **each) for each in claim.also]


def verdict(claim: Claim, deciding: list[Finding], others: list[Finding]) -> str:
    if not deciding:
        return FULL_SCALE if claim.full else NO_RECORD[claim.shown]
    if not all(finding.holds for finding in deciding):
        return NOT_SEEN
    return SEEN if all(finding.holds for finding in others) else QUALIFIED
