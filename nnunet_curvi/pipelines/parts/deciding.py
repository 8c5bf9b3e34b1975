"""Which change each decision is about, and which changes end up in the mask."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

from nnunet_curvi.io.decisions import Decision
from nnunet_curvi.pipelines.parts.resuming import Record
from pnp_postprocess.core.errors import InputError

if TYPE_CHECKING:
    from nnunet_curvi.io.history import Entry

NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d{1,3})?")
MEND = "Give -i the folder that was reviewed, or review this one's report.html."


class Outcome(NamedTuple):
    applied: bool
    obstacle: str = ""  # why a change that was wanted is left out


def outcomes(entries: Sequence["Entry"], verdicts: Mapping[str, str]) -> list[Outcome]:
    """What becomes of each change. One without a verdict is wanted if it was made before.

    A wanted change is left out if it needs one that is left out, or conflicts with an earlier one
    that is applied. So no verdict ever adds another change. `decisions.js` has the same rule.
    """
    applied: set[str] = set()
    results = []
    for entry in entries:
        change = entry.change
        if verdicts.get(change.id, "accept" if entry.made else "reject") == "reject":
            results.append(Outcome(False))
        elif missing := [needed for needed in change.needs if needed not in applied]:
            results.append(Outcome(False, f"it builds on {missing[0]}, which is not applied"))
        elif rivals := [rival for rival in entry.conflicts if rival in applied]:
            results.append(Outcome(False, f"it conflicts with {rivals[0]}, which is applied"))
        else:
            applied.add(change.id)
            results.append(Outcome(True))
    return results


def verdicts_by_file(
    decisions: Sequence[Decision], records: Sequence[Record]
) -> dict[str, dict[str, str]]:
    """For each refined file, its verdicts by id. Raises if any decision fits no change."""
    finder = _CaseFinder(records, {decision.case for decision in decisions})
    verdicts: dict[str, dict[str, str]] = {record["file"]: {} for record in records}
    for decision in decisions:
        for record in finder.records_for(decision):
            earlier = verdicts[record["file"]].setdefault(decision.id, decision.verdict)
            if earlier != decision.verdict:
                raise InputError(
                    f"{decision.place}: {decision.id} of the case {record['case']!r} is both "
                    "accepted and rejected. Delete one of its rows."
                )
    return verdicts


def _as_a_spreadsheet_leaves(name: str) -> Decimal | str:
    """Equal for names that differ in letter case, in their encoding, or as `01` does from `1`."""
    name = unicodedata.normalize("NFC", name).strip().removeprefix("'").lower()
    if NUMBER.fullmatch(name):
        return Decimal(name.replace(",", "."))
    # An encoding may turn any letter with an accent into others, or into a question mark.
    return re.sub(r"[^ -~]|\?", "", name)


class _CaseFinder:
    def __init__(self, records: Sequence[Record], spelled: set[str]) -> None:
        self._spelled = spelled
        self._alike: dict[Decimal | str, list[Record]] = defaultdict(list)
        self._ids: dict[str, set[str]] = {}
        for record in records:
            self._alike[_as_a_spreadsheet_leaves(record["case"])].append(record)
            self._ids[record["file"]] = {r["id"] for r in record["changes"] + record["proposals"]}

    def records_for(self, decision: Decision) -> list[Record]:
        """Several only where one case was written in several formats."""
        name = decision.case
        alike = self._alike.get(_as_a_spreadsheet_leaves(name))
        if not alike:
            raise InputError(
                f"{decision.place}: the refined folder has no case {name!r}. If a spreadsheet "
                f"changed the name, restore it. Otherwise the decisions are another run's. {MEND}"
            )
        fitting = [
            record
            for record in alike
            if decision.id in self._ids[record["file"]] and decision.run in ("", record["run"])
        ]
        if not fitting:
            raise InputError(
                f"{decision.place}: the decision on {decision.id!r} of the case {name!r} was made "
                f"for another run, which had other input or other changes. {MEND}"
            )
        names = {record["case"] for record in fitting}
        # `1` may once have been `01`, unless the file shows that it has kept such names.
        could_be_another = re.fullmatch(r"0|[1-9]\d*", name) and not names <= self._spelled
        if len(names) > 1 and (name not in names or could_be_another):
            choices = " or ".join(map(repr, sorted(names)))
            raise InputError(
                f"{decision.place}: the case {name!r} may be {choices}. Have the spreadsheet "
                "import the column `case` as text, or rename the cases."
            )
        return [record for record in fitting if len(names) == 1 or record["case"] == name]
