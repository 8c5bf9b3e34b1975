// The panes of the viewer. Each has `draw(surface)`, which returns its caption, and may have a
// `range` to scroll through, and `click(x, y)`.

const PLANE_NAMES = ["Axial", "Coronal", "Sagittal"];
const TURN_DEGREES = 15;

function panesFor(scene) {
  const hasCourse = scene.place.path.length > 1;
  if (scene.isFlat) {
    const bare = slicePane(scene, scene.flatAxis, {isBare: true});
    return [{...slicePane(scene, scene.flatAxis), isLarge: true}, bare, overviewPane(scene)];
  }
  const slices = [0, 1, 2].map(normal => slicePane(scene, normal));
  return [
    ...slices,
    ...(hasCourse ? [alongPane(scene), acrossPane(scene)] : []),
    overviewPane(scene),
  ];
}

function slicePane(scene, normal, {isBare} = {}) {
  const {images, start, stop} = scene,
    [down, across] = axesBeside(normal);
  let placed;
  const pane = {
    draw(surface) {
      const style = {...currentStyle(), ...(isBare && {outlines: false})};
      placed = drawSection(surface, scene, slice(scene, normal, view.cursor[normal]), style);
      const place = axis => view.cursor[axis] - start[axis] + 0.5;
      drawTicks(
        surface,
        placed.left + place(across) * placed.cellWidth,
        placed.top + place(down) * placed.cellHeight,
      );
      drawScaleBar(surface, placed.scale, images.unit);
      drawDirections(surface, images.directions, normal);
      if (scene.isFlat) return isBare ? "Without outlines" : style.layer.name;
      const index = images.flipped[normal]
        ? images.shape[normal] - 1 - view.cursor[normal]
        : view.cursor[normal];
      const name = images.directions
        ? PLANE_NAMES[normal] + (images.oblique ? " (oblique)" : "")
        : "Slice";
      return `${name}, ${images.fileAxes[normal]} = ${index}`;
    },
  };
  if (scene.isFlat) return pane;
  return Object.assign(pane, {
    range: {
      least: start[normal],
      most: stop[normal] - 1,
      get: () => view.cursor[normal],
      set: index => (view.cursor[normal] = index),
    },
    click(x, y) {
      view.cursor[across] = clamp(
        start[across] + Math.floor((x - placed.left) / placed.cellWidth),
        start[across],
        stop[across] - 1,
      );
      view.cursor[down] = clamp(
        start[down] + Math.floor((y - placed.top) / placed.cellHeight),
        start[down],
        stop[down] - 1,
      );
    },
  });
}

function alongPane(scene) {
  return {
    range: {
      least: -180 / TURN_DEGREES,
      most: 180 / TURN_DEGREES,
      get: () => view.turns,
      set: turns => (view.turns = turns),
    },
    draw(surface) {
      const style = currentStyle();
      style.field *= Math.min(1, surface.height / surface.width);
      const section = straightened(scene, 0.6 * style.field, {
        turn: (view.turns * TURN_DEGREES * Math.PI) / 180,
      });
      const {scale} = drawSection(surface, scene, section, style);
      drawTicks(surface, surface.width / 2 + view.offset * scene.finest * scale);
      drawScaleBar(surface, scale, scene.images.unit);
      return `Along the vessel, turned ${view.turns * TURN_DEGREES}°`;
    },
  };
}

function acrossPane(scene) {
  const {middle, frames} = (scene.course ??= courseOf(scene));
  const [least, most] = [-middle, frames.length - 1 - middle].map(end =>
    Math.trunc(end / SAMPLES_PER_VOXEL),
  );
  return {
    range: {least, most, get: () => view.offset, set: offset => (view.offset = offset)},
    draw(surface) {
      const style = {...currentStyle(), slab: undefined};
      style.field /= 2;
      const section = straightened(scene, style.field, {
        turn: (view.turns * TURN_DEGREES * Math.PI) / 180,
        offset: view.offset,
      });
      drawScaleBar(surface, drawSection(surface, scene, section, style).scale, scene.images.unit);
      const distance = lengthText(Math.abs(view.offset) * scene.finest, scene.images.unit);
      const side = view.offset < 0 ? "before" : "after";
      return view.offset ? `Across the vessel, ${distance} ${side}` : "Across the vessel";
    },
  };
}

/** The whole mask, with a ring around this change and a dot on each of the others. */
function overviewPane(scene) {
  const {images, change, places, overviews} = scene;
  let dots = [];
  const size = axis => images.shape[axis] * images.spacing[axis];
  // A thin stack is seen from above, and all else from the front, until the reviewer scrolls.
  view.overview = Number(overviews.length > 1 && size(0) < size(1) / 2);
  return {
    range:
      overviews.length > 1
        ? {least: 0, most: 1, get: () => view.overview, set: index => (view.overview = index)}
        : undefined,
    draw(surface) {
      const {context, width, height} = surface,
        {
          normal,
          shape: [rows, columns],
          pixels,
        } = overviews[view.overview];
      const [down, across] = axesBeside(normal),
        scale = Math.min((width - 8) / size(across), (height - 8) / size(down));
      const left = (width - scale * size(across)) / 2,
        top = (height - scale * size(down)) / 2;
      drawPixels(
        context,
        columns,
        rows,
        [left, top, scale * size(across), scale * size(down)],
        true,
        rgba => {
          pixels.forEach(
            (nearness, i) =>
              (rgba.fill(nearness && 45 + 0.65 * nearness, 4 * i, 4 * i + 3)[4 * i + 3] = 255),
          );
        },
      );
      dots = change.owner.changes.map(other => {
        const at = axis =>
          (places.get(other.id).position[axis] + 0.5) * images.spacing[axis] * scale;
        return {other, x: left + at(across), y: top + at(down)};
      });
      const circle = ({x, y}, radius) => {
        context.beginPath();
        context.arc(x, y, radius, 0, 2 * Math.PI);
      };
      const [applied, unapplied] = ["applied", "unapplied"].map(colourOf);
      for (const one of dots.filter(({other}) => other !== change)) {
        circle(one, dots.length > 200 ? 1 : 1.8);
        Object.assign(context, {fillStyle: one.other.applied ? applied : unapplied}).fill();
      }
      circle(
        dots.find(({other}) => other === change),
        9,
      );
      for (const [strokeStyle, lineWidth] of [
        ["#000", 5],
        [colourOf("own"), 2.5],
      ])
        Object.assign(context, {strokeStyle, lineWidth}).stroke();
      drawScaleBar(surface, scale, images.unit);
      drawDirections(surface, images.directions, normal);
      return "Overview of the mask";
    },
    click(x, y) {
      const distance = one => Math.hypot(one.x - x, one.y - y);
      const nearest = dots.reduce((a, b) => (distance(a) <= distance(b) ? a : b));
      if (distance(nearest) < 12) select(nearest.other);
    },
  };
}
