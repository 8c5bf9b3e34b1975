// The cases and their changes, and the helpers that all other scripts share.

const byId = id => document.getElementById(id);
const review = JSON.parse(byId("review").textContent);
const cases = review.cases;

for (const owner of cases) {
  owner.changes = owner.rows.map((values, index) => {
    const change = {owner, made: index < owner.made, connects: owner.connects[index]};
    review.rowKeys.forEach((key, column) => (change[key] = values[column]));
    change.needs = change.needs ? change.needs.split(" ") : [];
    change.isFinding = change.reason.startsWith(review.possibleFinding);
    return change;
  });
  owner.changeById = new Map(owner.changes.map(change => [change.id, change]));
}

/** By what a decision matters. `rank` counts from 1. */
const changes = cases
  .flatMap(owner => owner.changes)
  .sort((a, b) => b.isFinding - a.isFinding || (b.connects ?? -1) - (a.connects ?? -1));
changes.forEach((change, index) => (change.rank = index + 1));

/** Children are added as text, never as markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const span = (className, ...children) => element("span", {className}, ...children);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const capitalized = text => text.charAt(0).toUpperCase() + text.slice(1);
const rounded = value =>
  Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3));

function lengthText(length, unit) {
  if (length === null) return "";
  if (unit === "mm" && length > 0 && length < 0.5) return lengthText(1000 * length, "µm");
  if (unit === "mm" && length >= 1000) return lengthText(length / 1000, "m");
  return `${length >= 9.95 || length === 0 ? Math.round(length) : length.toFixed(1)} ${unit}`;
}

function showMessage(...children) {
  byId("message").replaceChildren(...children);
  byId("message").hidden = !children.length;
}
