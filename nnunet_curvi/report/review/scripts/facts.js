// What the page says about the selected change.

function showFacts(change) {
  const {owner} = change,
    length = value => lengthText(value, owner.unit);
  byId("title").replaceChildren(
    span("quiet", `#${change.rank} `),
    `${change.made ? "Made" : "Proposed"} ${change.change} in ${owner.case}`,
  );
  const atStake = {
    bridge: change.connects
      ? `connects about ${length(change.connects)} of vessel`
      : "closes a loop",
    removal: `about ${length(change.connects)} long`,
  };
  const facts = [
    `Class ${change.class}`,
    change.length === null ? counted(change.voxels, "voxel") : `${length(change.length)} long`,
    change.connects !== null && atStake[change.change],
    change.confidence !== null && `confidence ${change.confidence.toFixed(2)}`,
    change.lowest_probability !== null &&
      `lowest probability ${change.lowest_probability.toFixed(2)}`,
    `at ${[..."xyz"]
      .filter(axis => change[axis] !== null)
      .map(axis => `${axis} ${change[axis]}`)
      .join(", ")}`,
    change.id,
  ];
  byId("facts").replaceChildren(...facts.filter(Boolean).map(fact => span("", fact)));
  byId("accept").ariaPressed = change.decision === "accept";
  byId("reject").ariaPressed = change.decision === "reject";
  byId("outcome").replaceChildren(
    span(change.isFinding ? "warning" : "", change.reason && `${capitalized(change.reason)}. `),
    ...outcomeOf(change),
  );
}

function outcomeOf(change) {
  const link = other => element("a", {href: linkTo(other)}, `#${other.rank}`);
  const links = others => others.flatMap((other, i) => [i ? ", " : "", link(other)]);
  const named = ids => ids.map(id => change.owner.changeById.get(id));
  const {obstacle, owner} = change;
  const parts = [
    span(
      change.applied ? "is-applied" : "is-unapplied",
      `${capitalized(decisionText(change))}: ${change.applied ? "" : "not "}applied to the final mask`,
    ),
  ];
  if (obstacle) {
    const cause = obstacle.applied
      ? ["conflicts with ", ", which is applied"]
      : ["builds on ", ", which is not applied"];
    return [...parts, span("warning", ", as it ", cause[0], link(obstacle), cause[1]), "."];
  }
  const relations = {
    "It builds on": named(change.needs),
    "It is needed by": owner.changes.filter(other => other.needs.includes(change.id)),
    "It conflicts with": owner.changes.filter(
      other =>
        owner.conflicts[other.id]?.includes(change.id) ||
        owner.conflicts[change.id]?.includes(other.id),
    ),
  };
  for (const [words, others] of Object.entries(relations)) {
    if (others.length) parts.push(`. ${words} `, ...links(others));
  }
  return [...parts, "."];
}
