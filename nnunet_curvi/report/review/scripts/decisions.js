// Decisions: kept in the browser, taken back, downloaded, and turned into what the mask will hold.

const undoSteps = [];
// With the run in its key, a decision survives a new page of the same results, and no other.
const storageKey = change => `curvi/${change.owner.case}/${change.owner.run}/${change.id}`;

function withStorage(work) {
  try {
    work(localStorage);
  } catch {
    showMessage(
      span(
        "warning",
        "This browser does not keep your decisions. Download them before you close or reload the page.",
      ),
    );
  }
}

function restoreDecisions() {
  withStorage(storage => {
    const stored = new Map(Object.entries(storage));
    for (const change of changes) change.decision = stored.get(storageKey(change));
  });
  cases.forEach(resolveOutcomes);
}

/** Takes pairs of a change and "accept", "reject" or undefined. */
function setDecisions(pairs) {
  for (const [change, decision] of pairs) change.decision = decision;
  withStorage(storage => {
    for (const [change, decision] of pairs) {
      if (decision) storage.setItem(storageKey(change), decision);
      else storage.removeItem(storageKey(change));
    }
  });
  new Set(pairs.map(([change]) => change.owner)).forEach(resolveOutcomes);
}

function decide(pairs) {
  if (pairs.length) undoSteps.push(pairs.map(([change]) => [change, change.decision]));
  setDecisions(pairs);
}

/** Returns the first change whose decision was taken back, if any. */
function undoDecision() {
  const step = undoSteps.pop() ?? [];
  setDecisions(step);
  return step[0]?.[0];
}

/** Sets `applied`, and the `obstacle` of a wanted change that is not: the rule of `curvi apply`. */
function resolveOutcomes(owner) {
  const named = ids => ids.map(id => owner.changeById.get(id));
  // A case lists what a change needs, and what rules it out, before that change.
  for (const change of owner.changes) {
    const wanted = change.decision ? change.decision === "accept" : change.made;
    const obstacle =
      named(change.needs).find(needed => !needed.applied) ??
      named(owner.conflicts[change.id] ?? []).find(rival => rival.applied);
    change.obstacle = wanted ? obstacle : undefined;
    change.applied = wanted && !obstacle;
  }
}

function csvCell(text) {
  const inert = /^\s*[=+\-@]/.test(text) ? `'${text}` : text; // or a spreadsheet runs it
  return /[",;\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function downloadDecisions() {
  const decided = cases.flatMap(owner => owner.changes.filter(change => change.decision));
  const rows = decided.map(({owner, id, decision}) => [owner.case, id, decision, owner.run]);
  const lines = [["case", "id", "decision", "run"], ...rows].map(
    row => row.map(csvCell).join(",") + "\r\n",
  );
  const file = new Blob(["\ufeff", ...lines], {type: "text/csv"});
  element("a", {href: URL.createObjectURL(file), download: "decisions.csv"}).click();
  showMessage(
    `Downloaded ${counted(decided.length, "decision")}; `,
    `${changes.length - decided.length} undecided keep their state. Next: `,
    element("code", {}, "curvi apply -i REFINED --decisions decisions.csv -o FINAL"),
  );
}

/** Takes up a file that this page downloaded, to go on in another browser. */
function loadDecisions(text) {
  const rows = new Map();
  for (const change of changes) {
    for (const decision of ["accept", "reject"]) {
      rows.set([csvCell(change.owner.case), change.id, decision, change.owner.run].join(), [
        change,
        decision,
      ]);
    }
  }
  const lines = text.split(/\r?\n/).slice(1).filter(Boolean);
  const foreign = lines.filter(line => !rows.has(line)).length;
  if (foreign) {
    showMessage(
      span(
        "warning",
        `Nothing was loaded: ${foreign} of ${counted(lines.length, "row")} are `,
        `another run's, or not as this page downloads them.`,
      ),
    );
    return;
  }
  showMessage(`Loaded ${counted(lines.length, "decision")}.`);
  decide(lines.map(line => rows.get(line)));
}
