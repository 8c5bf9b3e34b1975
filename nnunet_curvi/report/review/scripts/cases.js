// The table of cases.

const countColumn = (title, count, meaning) => ({
  title,
  meaning,
  isNumber: true,
  value: owner => (owner.failure ? null : count(owner)),
});
const fromSummary = key => owner => owner.summary[key];
const caseTable = new SortableTable(
  byId("case-list"),
  [
    {
      title: "Case",
      value: owner => owner.case,
      show: owner =>
        owner.changes?.length
          ? element("a", {href: `#${new URLSearchParams({case: owner.case})}`}, owner.case)
          : owner.case,
    },
    countColumn("Components before", fromSummary("components before")),
    countColumn(
      "After",
      fromSummary("components after"),
      "Components after the changes that were made",
    ),
    countColumn("Made", owner => owner.made),
    countColumn("Proposed", fromSummary("proposals")),
    countColumn(
      "Possible findings",
      owner => owner.changes.filter(change => change.isFinding).length,
    ),
    countColumn("Undecided", owner => owner.changes.filter(change => !change.decision).length),
    {
      title: "Notes, and what was left unchanged",
      value: owner => owner.failure ?? owner.notes.join(),
      show: owner =>
        owner.failure
          ? span("warning", `Failed: ${owner.failure}`)
          : span(
              "",
              ...owner.notes.map(note => `${capitalized(note)}. `),
              span("quiet", owner.limits && `Refined ${owner.limits}.`),
            ),
    },
  ],
  () => {
    showCases();
    byId("cases").scrollTop = 0;
  },
);

function showCases() {
  const failed = review.failed.map(([name, failure]) => ({case: name, failure}));
  byId("case-list").tBodies[0].replaceChildren(
    ...caseTable.sorted([...failed, ...cases]).map(owner => caseTable.rowOf(owner)),
  );
  const totals = caseTable.columns.map(({isNumber, value}, i) =>
    isNumber ? cases.reduce((sum, owner) => sum + value(owner), 0) : i ? "" : "Total",
  );
  byId("case-list").tFoot.replaceChildren(
    element(
      "tr",
      {},
      ...totals.map(total =>
        element("td", {className: typeof total === "number" ? "number" : ""}, total),
      ),
    ),
  );
}
