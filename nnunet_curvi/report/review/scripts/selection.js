// Which change is selected, how a link names it, and what follows a decision on it.

let selected;

function linkTo(change) {
  const address = {case: change.owner.case, id: change.id};
  if (filters.case.value === change.owner.case) address.only = 1;
  return `#${new URLSearchParams(address)}`;
}

function select(change) {
  selected = change;
  for (const part of ["heading", "facts", "outcome", "tools", "legend", "case-notes"])
    byId(part).hidden = !change;
  if (change) {
    history.replaceState(null, "", linkTo(change));
    scrollListTo(change);
    showScene(change, listed[listed.indexOf(change) + 1]);
  } else {
    showNoScene(
      changes.length ? "No change fits the filters." : "Nothing was changed or proposed.",
    );
  }
  showDecisions();
}

function showDecisions() {
  if (selected) showFacts(selected);
  byId("undo").disabled = !undoSteps.length;
  view.scene?.markVoxels();
  showList();
  redraw();
}

function showTab(name) {
  for (const tab of ["changes", "cases"]) {
    byId(tab).classList.toggle("inactive", tab !== name);
    byId(`${tab}-tab`).ariaPressed = tab === name;
  }
  if (name === "cases") showCases();
  else showList();
}

/** `#case=NAME` lists that case alone, and `&id=ID` selects a change. */
function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1)),
    name = address.get("case");
  const owners = cases.filter(owner => owner.case === name);
  const change = owners.map(owner => owner.changeById.get(address.get("id"))).find(Boolean);
  if (owners.length && (!address.has("id") || address.has("only"))) {
    filters.case.value = name;
    relist();
  }
  if (name !== null && (!owners.length || (address.has("id") && !change))) {
    const failure = new Map(review.failed).get(name);
    showMessage(
      span(
        "warning",
        failure
          ? `${name} failed: ${failure}`
          : `This page lacks what the link names in the case ${name}.`,
      ),
    );
  }
  showTab(listed.length || change ? "changes" : "cases");
  select(change ?? listed[0]);
}

function step(places) {
  const next = listed[listed.indexOf(selected) + places];
  if (next) select(next);
  return next;
}

function decideSelected(decision) {
  if (!selected) return;
  const change = selected,
    leftOutBefore = change.owner.changes.filter(other => other.obstacle);
  showMessage();
  decide([[change, decision]]);
  const leftOut = change.owner.changes.filter(
    other => other.obstacle && other !== change && !leftOutBefore.includes(other),
  );
  if (leftOut.length) {
    showMessage(
      span(
        "warning",
        `Your decision on #${change.rank} also leaves out `,
        ...leftOut.flatMap(other => [element("a", {href: linkTo(other)}, `#${other.rank}`), " "]),
      ),
    );
  }
  // The reviewer stays with an accepted change that cannot be applied, to read why.
  if (!decision || change.obstacle) showDecisions();
  else if (!step(1)) {
    showDecisions();
    const open = changes.filter(other => !other.decision).length;
    if (!leftOut.length)
      showMessage(
        `That was the last in the list, with ${counted(open, "change")} undecided in all. `,
        "Download the decisions to apply them.",
      );
  }
}

function decideListed(decision) {
  const chosen = listed.filter(change => Boolean(change.decision) !== Boolean(decision));
  showMessage(
    `${decision ? capitalized(decision) + "ed" : "Cleared"} `,
    `${counted(chosen.length, "listed change")}. Undo takes that back.`,
  );
  decide(chosen.map(change => [change, decision]));
  showDecisions();
}
