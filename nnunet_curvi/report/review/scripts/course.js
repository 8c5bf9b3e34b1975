// The line along which a vessel is pulled straight.

// Voxels are counted along the finest axis.
const FOLLOWED_VOXELS = 32; // beyond each end of a change
const TANGENT_VOXELS = 12;
const TRACKING_VOXELS = 4; // the radius within which the vessel is looked for

/** The change's path, continued through the vessel at both ends, in even steps with a frame each. */
function courseOf(scene) {
  const step = scene.finest / SAMPLES_PER_VOXEL;
  const placed = point => point.map((index, axis) => index * scene.spacing[axis]);
  const path = scene.place.path.map(placed);
  const before = followVessel(scene, [...path].reverse()).reverse();
  let points = evenlySpaced([...before, ...path, ...followVessel(scene, path)], step);
  // A path goes from voxel to voxel, and its corners would fan the view.
  for (let pass = 0; pass < 12 * SAMPLES_PER_VOXEL ** 2; pass++) {
    points = points.map((point, i, all) =>
      i && i < all.length - 1 ? times(plus(plus(all[i - 1], all[i + 1]), point, 2), 0.25) : point,
    );
  }
  points = evenlySpaced(points, step);
  const distances = points.map(point =>
    Math.hypot(...plus(point, placed(scene.place.position), -1)),
  );
  const middle = distances.indexOf(Math.min(...distances));
  // Taken over a long stretch, or the view would fold over itself beside a sharp bend.
  const pointNear = i => points[clamp(i, 0, points.length - 1)],
    reach = TANGENT_VOXELS * SAMPLES_PER_VOXEL;
  const tangents = points.map((_, i) => unit(plus(pointNear(i + reach), pointNear(i - reach), -1)));

  // The view starts within the thinnest slices, where the image is sharpest.
  const coarsest = scene.spacing.indexOf(Math.max(...scene.spacing));
  const axis = [0, 1, 2].map(other => Number(other === coarsest));
  const sideways = cross(axis, tangents[middle]);
  const frames = [];
  for (const direction of [1, -1]) {
    let normal = Math.hypot(...sideways) > 0.1 ? sideways : [axis[2], axis[0], axis[1]];
    for (let i = middle; points[i]; i += direction) {
      normal = unit(plus(normal, tangents[i], -dot(normal, tangents[i]))); // carried without a twist
      frames[i] = {point: points[i], tangent: tangents[i], normal};
    }
  }
  return {frames, middle, step};
}

/** Points beyond the end of a path, drawn towards the middle of the vessel that lies ahead. */
function followVessel(scene, path) {
  const {spacing, finest, marks} = scene,
    radius = TRACKING_VOXELS * finest;
  const [zs, ys, xs] = spacing.map(edge => symmetric(Math.floor(radius / edge)));
  const around = zs.flatMap(z => ys.flatMap(y => xs.map(x => [z, y, x])));
  let point = path.at(-1),
    heading = unit(plus(point, path.at(-Math.min(8, path.length)), -1));
  const points = [],
    outwards = heading;
  for (let steps = 0; steps < FOLLOWED_VOXELS; steps++) {
    const voxel = point.map((at, axis) => Math.round(at / spacing[axis]));
    let pull = [0, 0, 0];
    for (const offset of around) {
      const other = plus(voxel, offset),
        mark = marks[scene.indexOf(...other)];
      const way = other.map((index, axis) => index * spacing[axis] - point[axis]);
      if (mark >= MARKS.vessel && Math.hypot(...way) <= radius)
        pull = plus(pull, way, Math.max(dot(unit(way), heading), 0));
    }
    const turned = unit(plus(heading, unit(pull), 0.7));
    if (dot(turned, outwards) > 0) heading = turned; // it never doubles back
    points.push((point = plus(point, heading, finest)));
  }
  return points;
}

function evenlySpaced(points, step) {
  const even = [points[0]];
  for (const point of points) {
    for (let way; Math.hypot(...(way = plus(point, even.at(-1), -1))) >= step;) {
      even.push(plus(even.at(-1), unit(way), step));
    }
  }
  return even;
}
