// Shows the selected change in its panes, and lets the mouse control them.

const SLABS = [
  {name: "One slice"},
  {name: "Slab maximum", pick: Math.max},
  {name: "Slab minimum", pick: Math.min},
];
const ZOOM_STEP = 1.25;
const WHEEL_STEP = 40; // pixels; a touchpad sends many small ones

// What is on display. `window` is set by hand, and holds until the case or the channel changes.
const view = {
  scene: null,
  panes: [],
  outlines: true,
  probabilities: false,
  channel: 0,
  slab: 0,
  zoom: 1,
  window: null,
};
let upcoming = {}; // the scene that is loaded ahead

async function showScene(change, next) {
  const loading = upcoming.change === change ? upcoming.scene : loadScene(change);
  byId("panes").ariaBusy = "true";
  try {
    const scene = await loading;
    if (change !== selected) return;
    if (view.scene?.change.owner !== change.owner) view.window = null;
    view.scene = scene;
    scene.markVoxels();
    view.panes = panesFor(scene);
    view.scrolled = view.panes[0];
    byId("panes").replaceChildren(...view.panes.map(figureOf));
    centreView();
    drawPanes();
  } catch (error) {
    if (change === selected) showNoScene(error.message);
  }
  if (change !== selected) return;
  byId("panes").ariaBusy = "false";
  upcoming = {change: next, scene: next && loadScene(next)};
  upcoming.scene?.catch(() => {}); // it is reported if that change is selected
}

function showNoScene(text) {
  Object.assign(view, {scene: null, panes: []});
  byId("panes").replaceChildren(element("p", {}, text));
}

function centreView() {
  Object.assign(view, {cursor: [...view.scene.focus], turns: 0, offset: 0});
}

const currentChannel = () => view.scene.channels[view.channel % view.scene.channels.length];

function currentWindow() {
  const channel = currentChannel();
  channel.window ??= view.scene.suitedWindow(channel.planes);
  return {...channel.window, ...view.window};
}

function currentLayer() {
  const {probabilities, labels, channels} = view.scene;
  if (probabilities && view.probabilities) {
    // The square root shows the faint ridges that bridges follow.
    return {
      name: "Probabilities",
      planes: [probabilities],
      isBright: true,
      shade: ([value]) => 255 * Math.sqrt(value / 255),
    };
  }
  if (!channels.length)
    return {
      name: "Mask",
      planes: [labels],
      isBright: true,
      isMask: true,
      shade: ([label]) => label && 110,
    };
  const {width, level} = currentWindow();
  // In colour the window acts on the brightness, and leaves the hue.
  const shade = (values, colour) => {
    const brightness = brightnessOf(values),
      grey = 255 * (0.5 + (brightness - level) / width);
    return values.length === 1 || brightness <= 0
      ? grey
      : (30 + 0.8 * grey) * (0.35 + (0.65 * values[colour]) / brightness);
  };
  return {...currentChannel(), shade};
}

function currentStyle() {
  const {diameter, finest, isFlat} = view.scene;
  const field = Math.max(diameter + 40 * finest, (isFlat ? 110 : 56) * finest) / view.zoom;
  return {
    layer: currentLayer(),
    field,
    slab: isFlat ? undefined : SLABS[view.slab].pick,
    outlines: view.outlines,
  };
}

function drawPanes() {
  if (!view.scene || !byId("panes").clientWidth) return;
  for (const pane of view.panes) {
    pane.caption.textContent = pane.draw(clearedContext(pane.canvas));
    if (pane.range) pane.slider.value = pane.range.get();
  }
  showTools();
}

function showTools() {
  const {probabilities, channels, isFlat} = view.scene,
    showsScan = channels.length && !(probabilities && view.probabilities);
  byId("outlines").ariaPressed = view.outlines;
  Object.assign(byId("probabilities"), {
    disabled: !probabilities,
    ariaPressed: Boolean(probabilities && view.probabilities),
    title: probabilities
      ? "Black is 0, mid-grey 0.25 and white 1"
      : "This case was refined without probabilities",
  });
  byId("channel").hidden = channels.length < 2;
  byId("channel").firstChild.textContent = currentChannel()?.name;
  byId("slab").hidden = isFlat;
  byId("slab").firstChild.textContent = SLABS[view.slab].name;
  byId("windowing").hidden = !channels.length;
  for (const name of ["width", "level"]) {
    byId(name).disabled = !showsScan;
    if (showsScan && document.activeElement !== byId(name))
      byId(name).value = rounded(currentWindow()[name]);
  }
  const {unseenVoxels, place} = view.scene;
  const hints = [
    unseenVoxels && `${unseenVoxels} of this change's ${place.count} voxels lie outside the views.`,
    !channels.length && "No image: refine with --images to judge the changes on the scan.",
    probabilities && view.probabilities && "Probabilities: black is 0, mid-grey 0.25 and white 1.",
    ...view.scene.change.owner.notes.map(note => `This case: ${note}.`),
  ];
  byId("case-notes").textContent = hints.filter(Boolean).join(" ");
}

let isDrawDue = false;
function redraw() {
  if (!isDrawDue)
    requestAnimationFrame(() => {
      isDrawDue = false;
      drawPanes();
    });
  isDrawDue = true;
}

function zoomBy(steps) {
  view.zoom = clamp(view.zoom * ZOOM_STEP ** steps, 0.4, 6);
}

function scrollPane(pane, steps) {
  const range = pane?.range;
  if (range) range.set(clamp(range.get() + steps, range.least, range.most));
  else zoomBy(-steps);
}

function figureOf(pane) {
  const canvas = (pane.canvas = element("canvas"));
  pane.caption = element("figcaption");
  const figure = element(
    "figure",
    {className: pane.isLarge ? "pane large" : "pane"},
    canvas,
    pane.caption,
  );
  if (pane.range) {
    pane.slider = element("input", {
      type: "range",
      min: pane.range.least,
      max: pane.range.most,
      ariaLabel: "Scroll this view",
    });
    pane.slider.oninput = () => {
      pane.range.set(pane.slider.valueAsNumber);
      redraw();
    };
    figure.append(pane.slider);
  }
  let wheeled = 0,
    drag;
  figure.onpointermove = () => (view.scrolled = pane);
  figure.onwheel = event => {
    event.preventDefault();
    wheeled += event.deltaY;
    if (Math.abs(wheeled) < WHEEL_STEP) return;
    scrollPane(event.ctrlKey ? undefined : pane, Math.sign(wheeled));
    wheeled = 0;
    redraw();
  };
  canvas.onpointerdown = event => {
    canvas.setPointerCapture(event.pointerId);
    drag = {x: event.clientX, y: event.clientY, window: currentChannel() && currentWindow()};
  };
  canvas.onpointermove = event => {
    if (!drag || !event.buttons) return;
    const right = event.clientX - drag.x,
      down = event.clientY - drag.y;
    drag.hasMoved ||= Math.hypot(right, down) > 4;
    if (!drag.hasMoved || !drag.window) return;
    view.window = {
      width: drag.window.width * 2 ** (right / 120),
      level: drag.window.level + (drag.window.width * down) / 250,
    };
    redraw();
  };
  canvas.onpointerup = event => {
    if (drag && !drag.hasMoved) pane.click?.(event.offsetX, event.offsetY);
    drag = undefined;
    redraw();
  };
  return figure;
}
