// What each key and button does, and the start.

const inView = action => () => {
  if (view.scene) {
    action();
    redraw();
  }
};
// By the id of the button, if there is one: the keys, and what they do.
const COMMANDS = {
  accept: [["a"], () => decideSelected("accept")],
  reject: [["r"], () => decideSelected("reject")],
  clear: [["x"], () => decideSelected(undefined)],
  next: [["n", "arrowright"], () => step(1)],
  back: [["b", "arrowleft"], () => step(-1)],
  undo: [
    ["u"],
    () => {
      showMessage();
      select(undoDecision() ?? selected);
    },
  ],
  outlines: [["o"], inView(() => (view.outlines = !view.outlines))],
  probabilities: [["p"], inView(() => (view.probabilities = !view.probabilities))],
  channel: [["c"], inView(() => Object.assign(view, {channel: view.channel + 1, window: null}))],
  slab: [["s"], inView(() => (view.slab = (view.slab + 1) % SLABS.length))],
  up: [["arrowup"], inView(() => scrollPane(view.scrolled, -1))],
  down: [["arrowdown"], inView(() => scrollPane(view.scrolled, 1))],
  "zoom-in": [["+", "="], inView(() => zoomBy(1))],
  "zoom-out": [["-"], inView(() => zoomBy(-1))],
  reset: [
    ["0"],
    inView(() => {
      Object.assign(view, {zoom: 1, window: null});
      centreView();
    }),
  ],
  "help-button": [["?"], () => byId("help").showModal()],
  "changes-tab": [[], () => showTab("changes")],
  "cases-tab": [[], () => showTab("cases")],
  download: [[], downloadDecisions],
  load: [[], () => byId("file").click()],
  "accept-listed": [[], () => decideListed("accept")],
  "reject-listed": [[], () => decideListed("reject")],
  "clear-listed": [[], () => decideListed(undefined)],
};
for (const [id, [, action]] of Object.entries(COMMANDS))
  byId(id)?.addEventListener("click", action);

addEventListener("keydown", event => {
  const {target} = event,
    isField = target.matches("select, input[type=number]");
  if (isField && (event.key === "Escape" || (event.key === "Enter" && target.type === "number")))
    target.blur();
  const usesArrows = target.matches("input") && event.key.startsWith("Arrow");
  if (isField || usesArrows || event.ctrlKey || event.metaKey || event.altKey) return;
  if (byId("help").open || byId("changes").classList.contains("inactive")) return;
  // On a keyboard of another script, a letter counts by its place.
  const key = (
    /^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "")
  ).toLowerCase();
  const [id, [, action]] = Object.entries(COMMANDS).find(([, [keys]]) => keys.includes(key)) ?? [
    null,
    [],
  ];
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not decide changes unseen.
  if (!(event.repeat && (id === "accept" || id === "reject"))) action();
});

function refilter() {
  relist();
  select(listed.includes(selected) && !filters.case.value ? selected : listed[0]);
}
byId("filters").oninput = event => {
  if (event.target.matches("select")) event.target.blur(); // or the next key would choose an option
  refilter();
};
byId("filters").onreset = () => setTimeout(refilter); // the fields are emptied after the event
byId("scroller").onscroll = showList;
byId("list").tBodies[0].onclick = event => {
  const row = event.target.closest("[data-place]");
  if (row) select(listed[row.dataset.place]);
};
for (const name of ["width", "level"]) {
  byId(name).oninput = () => {
    const width = byId("width").valueAsNumber,
      level = byId("level").valueAsNumber;
    if (width > 0 && isFinite(level)) view.window = {width, level};
    redraw();
  };
}
byId("file").onchange = async ({target}) => {
  loadDecisions(await target.files[0].text());
  target.value = "";
  showDecisions();
};

function setPrinting(value) {
  isPrinting = value;
  showList();
  showCases();
}
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").onchange = event => setPrinting(event.matches);
addEventListener("hashchange", followAddress);
let syncing; // with another tab, which may store thousands of decisions at once
addEventListener("storage", () => {
  clearTimeout(syncing);
  syncing = setTimeout(() => {
    restoreDecisions();
    showDecisions();
  }, 100);
});
new ResizeObserver(() => {
  redraw();
  showList();
}).observe(byId("panes"));

byId("changes-tab").append(counted(changes.length, "change"));
const noted = cases.filter(owner => owner.notes.length).length;
byId("cases-tab").append(
  counted(cases.length, "case"),
  noted ? `, ${noted} with notes` : "",
  span("warning", review.failed.length ? `, ${review.failed.length} failed` : ""),
);
restoreDecisions();
followAddress();
