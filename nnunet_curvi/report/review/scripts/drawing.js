// Draws on a pane's canvas. All sizes are in CSS pixels.

const colourOf = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const OUTLINES = [
  {mark: MARKS.otherClass, colour: colourOf("other-class"), width: 1},
  {mark: MARKS.vessel, colour: colourOf("vessel"), width: 1},
  {mark: MARKS.unapplied, colour: colourOf("unapplied"), width: 1.25},
  {mark: MARKS.applied, colour: colourOf("applied"), width: 1.25},
  {mark: MARKS.own, colour: colourOf("own"), width: 2},
];
const OUTSIDE_SHADE = [24, 28, 34]; // where the page has no voxels, which must not pass for black

function clearedContext(canvas) {
  const {clientWidth: width, clientHeight: height} = canvas;
  Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  return {context, width, height};
}

/** `paint(pixels)` fills an RGBA array, which is then stretched over `place`. */
function drawPixels(context, columns, rows, place, smooth, paint) {
  const data = new ImageData(columns, rows),
    source = element("canvas", {width: columns, height: rows});
  paint(data.data);
  source.getContext("2d").putImageData(data, 0, 0);
  context.imageSmoothingEnabled = smooth;
  context.drawImage(source, ...place);
}

/**
 * Draws a section with `field` across the canvas's shorter side, and returns where it lies.
 * `layer` has the `planes` to show, and `shade(values, colour)` for red, green or blue from 0 to 255.
 */
function drawSection({context, width, height}, scene, section, {layer, field, slab, outlines}) {
  const {columns, rows} = section,
    scale = Math.min(width, height) / field;
  const [cellWidth, cellHeight] = section.cell.map(edge => edge * scale);
  const left = width / 2 - section.centre[0] * cellWidth,
    top = height / 2 - section.centre[1] * cellHeight;
  const depths = slab ? section.depths : [0],
    marks = new Uint8Array(columns * rows);
  context.fillStyle = `rgb(${OUTSIDE_SHADE})`;
  context.fillRect(0, 0, width, height);
  drawPixels(
    context,
    columns,
    rows,
    [left, top, columns * cellWidth, rows * cellHeight],
    !layer.isMask,
    pixels => {
      const values = layer.planes.map(() => 0),
        pick = slab && (layer.isBright ? Math.max : slab);
      for (let cell = 0; cell < marks.length; cell++) {
        let found = false;
        for (const depth of depths) {
          const point = section.pointAt(cell % columns, Math.floor(cell / columns), depth);
          const index = scene.indexOf(point[0], point[1], point[2]);
          if (index < 0) continue;
          marks[cell] = Math.max(marks[cell], scene.marks[index]);
          layer.planes.forEach((plane, c) => {
            const value =
              section.isSmooth && !layer.isMask
                ? scene.valueAt(plane, point[0], point[1], point[2])
                : plane[index];
            values[c] = found ? pick(values[c], value) : value;
          });
          found = true;
        }
        for (let c = 0; c < 3; c++) {
          pixels[4 * cell + c] = found ? layer.shade(values, c) : OUTSIDE_SHADE[c];
        }
        pixels[4 * cell + 3] = 255;
      }
    },
  );
  const placement = {left, top, cellWidth, cellHeight, scale};
  if (outlines) drawOutlines(context, marks, columns, rows, placement);
  return placement;
}

/** Along the edges of the cells, so that no voxel's value is covered. */
function drawOutlines(context, marks, columns, rows, {left, top, cellWidth, cellHeight}) {
  const paths = new Map(OUTLINES.map(({mark}) => [mark, new Path2D()]));
  const markAt = (column, row) =>
    column < 0 || row < 0 || column >= columns || row >= rows ? 0 : marks[row * columns + column];
  const addEdge = (one, other, x, y, right, down) => {
    if (one === other) return;
    const path = paths.get(Math.max(one, other));
    path.moveTo(x, y);
    path.lineTo(x + right, y + down);
  };
  for (let row = 0; row <= rows; row++) {
    for (let column = 0; column <= columns; column++) {
      const here = markAt(column, row),
        x = left + column * cellWidth,
        y = top + row * cellHeight;
      addEdge(here, markAt(column - 1, row), x, y, 0, cellHeight);
      addEdge(here, markAt(column, row - 1), x, y, cellWidth, 0);
    }
  }
  for (const {mark, colour, width} of OUTLINES) {
    // A dark seam keeps a change visible on a bright image.
    for (const [strokeStyle, lineWidth] of [
      ...(mark > MARKS.vessel ? [["#000a", width + 2]] : []),
      [colour, width],
    ]) {
      Object.assign(context, {strokeStyle, lineWidth, lineCap: "square"}).stroke(paths.get(mark));
    }
  }
}

function drawLabel(context, text, x, y, textAlign = "center") {
  Object.assign(context, {
    textAlign,
    textBaseline: "middle",
    strokeStyle: "#000",
    fillStyle: "#fff",
    lineWidth: 3,
    lineJoin: "round",
  });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

function drawLines(context, ...lines) {
  const path = new Path2D(
    lines.map(([x, y, right, down]) => `M${x} ${y}l${right} ${down}`).join(""),
  );
  for (const [strokeStyle, lineWidth] of [
    ["#000", 3],
    ["#fff", 1.25],
  ]) {
    Object.assign(context, {strokeStyle, lineWidth, lineCap: "square"}).stroke(path);
  }
}

/** `scale` is in pixels per unit. */
function drawScaleBar({context, width, height}, scale, unitName) {
  const most = width / 3.5 / scale,
    decade = 10 ** Math.floor(Math.log10(most));
  const length = decade * [5, 2, 1].find(factor => factor * decade <= most),
    y = height - 9;
  drawLines(context, [10, y, length * scale, 0], [10, y, 0, -4], [10 + length * scale, y, 0, -4]);
  drawLabel(context, lengthText(length, unitName).replace(".0 ", " "), 14, y - 11, "left");
}

function drawDirections({context, width, height}, directions, normal) {
  if (!directions) return;
  const [[top, bottom], [left, right]] = axesBeside(normal).map(axis => directions[axis]);
  drawLabel(context, top, width / 2 + 12, 30);
  drawLabel(context, bottom, width / 2 + 12, height - 11);
  drawLabel(context, left, 10, height / 2 - 12);
  drawLabel(context, right, width - 24, height / 2 - 12);
}

/** Ticks at the borders point at a place without covering it. */
function drawTicks({context, width, height}, x, y) {
  drawLines(context, [x, 20, 0, 10], [x, height, 0, -10]);
  if (y !== undefined) drawLines(context, [0, y, 10, 0], [width, y, -10, 0]);
}
