const MOST_ROWS_ABOVE_PICTURES = 4;
const cases = document.getElementById("cases");
const panel = document.getElementById("case");
const filter = document.getElementById("filter");
const allRows = [...cases.tBodies[0].rows];
let shown = null; // a row of the case in the panel
let viewName = null;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const nameOf = row => row.cells[0].textContent;
const rowsOfCase = row => allRows.filter(other => other.dataset.case === row.dataset.case);

function sort(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = heading.matches(".text")
    ? (a, b) => collator.compare(a.textContent, b.textContent)
    : (a, b) => (a.dataset.value ?? -Infinity) - (b.dataset.value ?? -Infinity) || 0;
  const column = heading.cellIndex;
  body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
  heading.closest(".scroll").scrollTop = 0;
}

function drawPicture(picture, images, title) {
  const box = element("div", { className: "picture" });
  box.style.setProperty("--aspect", picture.aspect);
  for (const layer of ["background", "overlay"].filter(name => name in picture)) {
    box.append(element("img", { className: layer, alt: title, src: images[picture[layer]] }));
  }
  [...(picture.sides ?? "")].forEach((side, i) => box.append(element("span", { className: `side-${i}` }, side)));
  if (picture.width) box.append(element("span", { className: "width" }, `↔ ${picture.width}`));
  for (const [name, x, y] of picture.markers ?? []) {
    const onclick = () => document.getElementById(`strip-${name}`).focus();
    const marker = name
      ? element("button", { className: "marker", onclick }, element("span", {}, name))
      : element("i", { className: "marker" });
    Object.assign(marker.style, { left: `${100 * x}%`, top: `${100 * y}%` });
    box.append(marker);
  }
  return box;
}

function drawGallery(gallery, images, view) {
  const keys = (gallery.legend ?? []).map(([meaning, colour]) =>
    element("span", {}, element("i", { style: `background: ${colour}` }), meaning));
  const strips = (gallery.strips ?? []).map(strip => {
    const figures = strip.figures.map(({ title, views }) =>
      element("figure", {}, element("figcaption", {}, title), drawPicture(views[view] ?? views[0], images, title)));
    const caption = strip.caption && element("p", {}, strip.name && element("b", {}, `${strip.name} `), strip.caption);
    const made = element("div", { className: "strip" }, caption, element("div", {}, ...figures));
    return Object.assign(made, strip.name && { id: `strip-${strip.name}`, tabIndex: -1 });
  });
  const style = `--figures: ${gallery.strips?.[0]?.figures.length ?? 1}`;
  return element("section", { className: gallery.close_ups ? "close-ups" : "", style },
    element("h3", {}, gallery.title),
    gallery.text && element("p", {}, gallery.text),
    element("div", { className: "legend" }, ...keys),
    element("div", { className: "strips" }, ...strips));
}

function drawTable(rows) {
  const table = element("table", {}, cases.tHead.cloneNode(true), element("tbody", {}, ...rows.map(row => row.cloneNode(true))));
  for (const row of table.rows) {
    row.hidden = false;
    row.deleteCell(0);
  }
  return element("div", { className: "scroll" }, table);
}

function show(row) {
  shown = row;
  const own = rowsOfCase(row);
  for (const other of allRows) other.classList.toggle("shown", own.includes(other));
  const stored = document.getElementById(`pictures-${row.dataset.case}`);
  const { views = [], galleries = [], images = [] } = JSON.parse(stored?.textContent ?? "{}");
  const pictures = element("div", { className: "galleries" });
  const redraw = () => pictures.replaceChildren(
    ...galleries.map(gallery => drawGallery(gallery, images, Math.max(views.indexOf(viewName), 0))));
  redraw();
  if (!stored) pictures.append(element("p", { className: "notice" },
    "This case's pictures are left out, so that the page opens quickly. To see them, give its file alone to -i."));

  const onchange = event => { viewName = event.target.value; redraw(); };
  const options = views.map(name => element("option", { selected: name === viewName }, name));
  const hider = element("input", {
    type: "checkbox",
    checked: panel.matches(".no-overlays"),
    onchange: event => panel.classList.toggle("no-overlays", event.target.checked),
  });
  panel.replaceChildren(
    element("nav", {},
      element("h2", {}, nameOf(row)),
      views.length > 1 && element("label", {}, "View ", element("select", { onchange }, ...options)),
      pictures.querySelector(".background") && element("label", {}, hider, " Image alone (H)"),
      element("button", { onclick: () => step(-1) }, "Previous (P)"),
      element("button", { onclick: () => step(1) }, "Next (N)")),
    ...(own.length > MOST_ROWS_ABOVE_PICTURES ? [pictures, drawTable(own)] : [drawTable(own), pictures]));
}

// Through the cases as the table now lists them.
function step(by) {
  const listed = [...new Set([...cases.tBodies[0].rows].filter(row => !row.hidden).map(nameOf))];
  const name = listed[listed.indexOf(nameOf(shown)) + by];
  if (name !== undefined) location.hash = linkTo(name);
}

const linkTo = name => new URLSearchParams({ case: name }).toString();

function showLinkedCase() {
  const name = new URLSearchParams(location.hash.slice(1)).get("case");
  const linked = allRows.find(row => nameOf(row) === name);
  show(linked ?? allRows[0]);
  if (linked) panel.scrollIntoView();
}

for (const row of allRows) row.cells[0].firstChild.href = `#${linkTo(nameOf(row))}`;
document.addEventListener("click", event => {
  const heading = event.target.closest("th");
  const row = event.target.closest("#cases tbody tr");
  if (heading) sort(heading);
  if (row) {
    location.hash = linkTo(nameOf(row));
    panel.scrollIntoView();
  }
});
document.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const actions = { n: () => step(1), p: () => step(-1), h: () => panel.querySelector("nav input")?.click() };
  actions[event.key.toLowerCase()]?.();
});
filter?.addEventListener("change", () => {
  for (const row of allRows) row.hidden = row.dataset.filter !== filter.value;
});
if (allRows.length) {
  addEventListener("hashchange", showLinkedCase);
  showLinkedCase();
}
