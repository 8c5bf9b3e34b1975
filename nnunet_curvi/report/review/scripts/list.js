// The list of changes, and its filters.

const ROW_HEIGHT = parseFloat(
  getComputedStyle(document.documentElement).getPropertyValue("--row-height"),
);
const SPARE_ROWS = 25; // above and below those in view; the others are made when scrolled to
const decisionText = change => (change.decision ? `${change.decision}ed` : "undecided");
const statusText = change =>
  change.isFinding ? "possible finding" : change.made ? "made" : "proposed";

function decisionSign(change) {
  const sign = {accept: "✓", reject: "✕"}[change.decision] ?? (change.applied ? "●" : "○");
  return span(
    change.applied ? "is-applied" : "is-unapplied",
    sign,
    span("warning", change.obstacle ? "!" : ""),
  );
}

// On a screen each row has two lines, and `area` is a column's place in them.
const changeTable = new SortableTable(
  byId("list"),
  [
    {
      title: "#",
      area: "rank",
      meaning: "Possible findings first, then by the length connected",
      value: change => change.rank,
    },
    {
      title: "✓",
      area: "sign",
      meaning: "Decision",
      value: decisionText,
      show: decisionSign,
      hint: change => `${decisionText(change)}, ${change.applied ? "applied" : "not applied"}`,
    },
    {title: "Case", area: "case", value: change => change.owner.case},
    {
      title: "Class",
      area: "class",
      value: change => change.class,
      show: change => span("quiet", change.class),
    },
    {title: "Kind", area: "kind", value: change => change.change},
    {
      title: "Status",
      area: "status",
      value: statusText,
      show: change => span(change.isFinding ? "warning" : "quiet", statusText(change)),
    },
    {
      title: "Length",
      area: "length",
      isNumber: true,
      value: change => change.length,
      show: change => lengthText(change.length, change.owner.unit),
    },
    {
      title: "Confidence",
      area: "confidence",
      meaning: "From 0 to 1",
      isNumber: true,
      value: change => change.confidence,
      show: change => span("quiet", change.confidence?.toFixed(2) ?? ""),
    },
    {
      title: "Connects",
      area: "connects",
      meaning: "The length of vessel that it attaches to a larger part",
      isNumber: true,
      value: change => change.connects,
      show: change =>
        change.connects === 0 ? "loop" : lengthText(change.connects, change.owner.unit),
    },
    {title: "Applied", isPrintOnly: true, value: change => (change.applied ? "yes" : "no")},
    {title: "Id", isPrintOnly: true, value: change => change.id},
  ],
  () => {
    relist();
    select(listed[0]);
  },
);

const filters = byId("filters").elements;
const CHOICES = {
  case: change => [change.owner.case],
  class: change => [change.class],
  kind: change => [change.change],
  status: change => [change.made ? "made" : "proposed", statusText(change)],
  decision: change => [decisionText(change), ...(change.obstacle ? ["left out"] : [])],
};
for (const [name, valuesOf] of Object.entries(CHOICES)) {
  const fixed = {
    case: cases.map(owner => owner.case),
    decision: ["undecided", "accepted", "rejected", "left out"],
  };
  const values = [...new Set(fixed[name] ?? changes.flatMap(valuesOf))].sort(compareText);
  filters[name].append(new Option("All", ""), ...values.map(value => new Option(value, value)));
}
const units = [...new Set(cases.map(owner => owner.unit))];
filters.shortest.parentNode.firstChild.append(`, ${units.join(" or ")}`);

let listed = changes; // filtered and sorted; a decision does not take a change off the list
let isPrinting = false;

function relist() {
  const chosen = Object.entries(CHOICES)
    .map(([name, valuesOf]) => [filters[name].value, valuesOf])
    .filter(([value]) => value);
  const within = (key, from, to) => {
    const least = from.valueAsNumber,
      most = to.valueAsNumber; // NaN where empty
    return change =>
      change[key] === null
        ? isNaN(least) && isNaN(most)
        : !(change[key] < least || change[key] > most);
  };
  listed = changeTable.sorted(
    changes
      .filter(change => chosen.every(([value, valuesOf]) => valuesOf(change).includes(value)))
      .filter(within("length", filters.shortest, filters.longest))
      .filter(within("confidence", filters.least, filters.most)),
  );
  byId("scroller").scrollTop = 0;
}

function showList() {
  const {scrollTop, clientHeight} = byId("scroller");
  const first = isPrinting
    ? 0
    : clamp(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0, listed.length);
  const stop = isPrinting
    ? listed.length
    : Math.min(first + Math.ceil(clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS, listed.length);
  const spacer = rows =>
    rows ? element("tr", {style: `height: ${rows * ROW_HEIGHT}px`, ariaHidden: "true"}) : "";
  const rows = document.createDocumentFragment();
  for (let place = first; place < stop; place++) {
    const row = rows.appendChild(changeTable.rowOf(listed[place]));
    row.dataset.place = place;
    row.ariaCurrent = listed[place] === selected ? "true" : null;
  }
  byId("list").tBodies[0].replaceChildren(spacer(first), rows, spacer(listed.length - stop));

  const decided = changes.filter(change => change.decision).length;
  const share = listed.length < changes.length ? `${listed.length} listed. ` : "";
  byId("progress").firstChild.textContent = `${share}${decided} of ${changes.length} decided`;
  Object.assign(byId("progress").lastChild, {max: changes.length || 1, value: decided});
}

function scrollListTo(change) {
  const place = listed.indexOf(change),
    scroller = byId("scroller");
  if (place < 0) return;
  // The heading takes one row, and one more stays in view ahead.
  scroller.scrollTop = clamp(
    scroller.scrollTop,
    (place + 3) * ROW_HEIGHT - scroller.clientHeight,
    (place - 1) * ROW_HEIGHT,
  );
}
