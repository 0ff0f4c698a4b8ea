"""Write docs/claims.md from claims.toml and the records in results/."""

from collections import Counter
from collections.abc import Sequence

import lessons
from claims import (
    FULL_SCALE,
    NO_RECORD,
    NOT_SEEN,
    QUALIFIED,
    SEEN,
    SHUFFLES,
    Claim,
    Finding,
    Records,
    declared,
    findings,
    parts,
    stored,
    verdict,
)

from cogbottle.sparo.plots.published import ARMS, PUBLISHED, TRAINING_SETS

PAGE = lessons.ROOT / "docs/claims.md"
OPENING = """\
# Claims and evidence

<!-- Written by tools/claims_page.py. Edit tools/claims.toml, and run that. -->

Every empirical claim in the slides of Ankit Vani's thesis defence, beside what this course found.
Our experiments are toy-sized and ran on a CPU. They can neither confirm nor refute a result at the
published scale. [The rule](#how-a-verdict-is-reached) for the verdicts follows the list."""
MEANINGS = {
    SEEN: "Every comparison holds.",
    QUALIFIED: "Every deciding comparison holds, but a further one does not.",
    NOT_SEEN: "A deciding comparison does not hold. With few seeds, that can hide a real effect.",
    FULL_SCALE: "No record decides it. Its recipe has run on small samples only.",
    NO_RECORD["live"]: "The lesson measures it as it runs. Run the notebook for the figures.",
    NO_RECORD["human"]: "The lesson works from other people's published results.",
    NO_RECORD["illustration"]: "The lesson has a toy built to behave so, which is no evidence.",
    NO_RECORD["cited"]: "The lesson reports it, and does not test it.",
}
RULE = f"""\
Our figures are **measured**, and computed from the records in `results/`. A comparison is one
side's mean lead over the other, on the seeds that they share, with its
[paired 95% interval](../nbs/lab/teaching/plots.ipynb).
Differences are in percentage points, except for sharpness.

- A comparison **holds** (✓) if its whole interval lies above zero, and otherwise does not (✗).
- One marked *expected level* holds if its interval includes zero. That is weak evidence, so it
  never decides a claim alone.
- The one rank correlation holds if it beats both flatness and luck, which is the 95th percentile
  of its value over {SHUFFLES} shuffles of the accuracies.

We chose which comparisons decide a claim, following its lesson, with the results in view. The
intervals cover the choice of seed only, and are not corrected for their number.

A recorded command repeats its record at the commit that the record names. Point `--data` at
[your copy of the data](data.md). To rebuild this page, run `python tools/claims_page.py`."""


def table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def published_rows(claim: Claim) -> list[list[str]]:
    if not claim.clip:
        return claim.table
    sets, columns = claim.clip.get("sets", TRAINING_SETS), claim.clip["columns"]
    by_set = len(sets) > 1
    return [["trained on" if by_set else "test", *(f"`{arm}`" for arm in ARMS)]] + [
        [data if by_set else column, *(f"{PUBLISHED[data, arm][column]:.3f}" for arm in ARMS)]
        for data in sets
        for column in columns
    ]


def listed(heading: str, found: list[Finding]) -> list[str]:
    lines = [f"- {'✓' if finding.holds else '✗'} {finding.text}." for finding in found]
    return [heading, "\n".join(lines)] if found else []


def scale(names: list[str], records: Records) -> str:
    scales, described = declared()["scale"], dict[str, str]()
    for name in names:
        record, family = records(name), name.partition("/")[0]
        key = family if family in scales else record["recipe"]
        described.setdefault(key, scales[key].format(**record["config"]))
    return f"**Scale:** {'; and '.join(described.values())}."


def commands(claim: Claim, names: list[str], records: Records) -> str:
    lines = [f"# results/{name}.json\n{records(name)['provenance']['command']}" for name in names]
    if claim.full:
        lines += ["# At full scale, which we have not run", *declared()["full"][claim.full]]
    block = "\n".join(["```sh", *lines, "```"])
    return f"<details>\n<summary>Commands</summary>\n\n{block}\n\n</details>"


def entry(claim: Claim, deciding: list[Finding], others: list[Finding], records: Records) -> str:
    names = list(dict.fromkeys(name for found in deciding + others for name in found.records))
    first, *rest = map(lessons.link, claim.lessons)
    blocks = [
        f"### {claim.title}",
        f"**Claim:** {claim.says}",
        f"**Verdict: {verdict(claim, deciding, others)}.**",
        f"**Published:** {claim.published or 'no figure in the text of the slides.'}",
    ]
    if rows := published_rows(claim):
        blocks.append(table(rows))
    blocks += listed("**Ours, deciding:**", deciding)
    blocks += listed("**Further:**" if deciding else "**Ours, which does not decide it:**", others)
    if names:
        blocks += [f"{scale(names, records)} {claim.ours}".strip()]
    else:
        blocks += [f"**Ours:** {claim.ours or 'No result.'}"]
    quoted = f", which says “{claim.concludes.rstrip('.')}”" if claim.concludes else ""
    blocks.append(f"**Lesson:** {first}{quoted}")
    if rest:
        blocks[-1] += f" (see also {'; '.join(rest)})"
    if names or claim.full:
        blocks.append(commands(claim, names, records))
    return "\n\n".join(blocks)


def page(records: Records = stored) -> str:
    overview, entries = [], []
    counts: Counter[str] = Counter()
    for name, claims in parts().items():
        rows = [[name, "verdict"]]
        entries.append(f"## {name}")
        for claim in claims:
            found = findings(claim, records)
            reached = verdict(claim, *found)
            counts[reached] += 1
            rows.append([f"[{claim.title}](#{lessons.anchor(claim.title)})", reached])
            entries.append(entry(claim, *found, records))
        overview.append(table(rows))
    meanings = [
        f"- **{v.capitalize()}** ({counts[v]} claims). {why}" for v, why in MEANINGS.items()
    ]
    rule = ["## How a verdict is reached", "\n".join(meanings), RULE]
    return "\n\n".join([OPENING, "## At a glance", *overview, *rule, *entries]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
