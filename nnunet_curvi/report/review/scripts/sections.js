// The surfaces that panes show. A section is a grid of `columns` by `rows` cells, each `cell` wide
// and high. `pointAt(column, row, depth)` gives a cell's place, and `depths` those of a slab.

// Voxels are counted along the finest axis.
const SAMPLES_PER_VOXEL = 3;
const SLAB_VOXELS = 4; // to either side

const symmetric = reach => Array.from({length: 2 * reach + 1}, (_, i) => i - reach);
const axesBeside = normal => [0, 1, 2].filter(axis => axis !== normal); // down, then across

function slice(scene, normal, index) {
  const [down, across] = axesBeside(normal),
    {start, extent, spacing} = scene;
  const point = [0, 0, 0];
  return {
    columns: extent[across],
    rows: extent[down],
    cell: [spacing[across], spacing[down]],
    centre: [across, down].map(axis => scene.centre[axis] - start[axis] + 0.5),
    depths: symmetric(Math.ceil((SLAB_VOXELS * scene.finest) / spacing[normal])),
    pointAt(column, row, depth) {
      point[normal] = index + depth;
      point[down] = start[down] + row;
      point[across] = start[across] + column;
      return point;
    },
  };
}

/** The vessel pulled straight, or cut across at `offset` from the change's middle. */
function straightened(scene, width, {turn, offset}) {
  const course = (scene.course ??= courseOf(scene)),
    step = course.step;
  const half = Math.ceil(width / 2 / step),
    cells = 2 * half + 1;
  const frames = course.frames.map(({point, tangent, normal}) => {
    const side = plus(times(normal, Math.cos(turn)), cross(tangent, normal), Math.sin(turn));
    return {point, tangent, side, front: cross(tangent, side)};
  });
  const point = [0, 0, 0];
  const at = (frame, sideways, forwards, onwards) => {
    for (let axis = 0; axis < 3; axis++) {
      const shift =
        sideways * frame.side[axis] + forwards * frame.front[axis] + onwards * frame.tangent[axis];
      point[axis] = (frame.point[axis] + step * shift) / scene.spacing[axis];
    }
    return point;
  };
  const shared = {
    rows: cells,
    cell: [step, step],
    depths: symmetric(SLAB_VOXELS).map(depth => depth * SAMPLES_PER_VOXEL),
    isSmooth: true,
  };
  if (offset === undefined) {
    return {
      ...shared,
      columns: frames.length,
      centre: [course.middle + 0.5, half + 0.5],
      pointAt: (column, row, depth) => at(frames[column], row - half, depth, 0),
    };
  }
  const frame = frames[clamp(course.middle + offset * SAMPLES_PER_VOXEL, 0, frames.length - 1)];
  return {
    ...shared,
    columns: cells,
    centre: [half + 0.5, half + 0.5],
    pointAt: (column, row, depth) => at(frame, row - half, column - half, depth),
  };
}
