// The voxels around one change. Points are indices [z, y, x] of the whole case, as it is turned.

// What a voxel belongs to. Where several meet, the highest is shown.
const MARKS = {otherClass: 1, vessel: 2, unapplied: 3, applied: 4, own: 5};
const NEARBY_VOXELS = 24; // of the finest axis: the surroundings that the window is suited to

/** Of one value, or of red, green and blue. */
const brightnessOf = values =>
  values.length === 1 ? values[0] : 0.299 * values[0] + 0.587 * values[1] + 0.114 * values[2];

async function loadScene(change) {
  const images = await imagesOf(change.owner);
  const {places, overviews} = await (images.unpacked ??= unpackCase(images));
  const place = places.get(change.id);
  const cut = plane => plane && cutOut(images, plane, place.box);
  const [labels, probabilities, ...scans] = await Promise.all([
    cut(images.labels),
    cut(new Map(Object.entries(images.probabilities)).get(change.class)),
    ...images.scans.map(async ({name, planes}) => ({
      name,
      planes: await Promise.all(planes.map(cut)),
    })),
  ]);
  return new Scene({change, images, places, overviews, place, labels, probabilities, scans});
}

function quantiles(values, ...shares) {
  const sorted = Float32Array.from(values).sort();
  return shares.map(share => sorted[Math.round(share * (sorted.length - 1))]);
}

class Scene {
  constructor(parts) {
    Object.assign(this, parts);
    [this.start, this.stop] = this.place.box;
    this.extent = this.stop.map((end, axis) => end - this.start[axis]);
    this.spacing = this.images.spacing;
    this.finest = Math.min(...this.spacing);
    this.flatAxis = this.images.shape.indexOf(1); // -1 in a volume
    this.isFlat = this.flatAxis >= 0;
    // Vessels in a fundus photograph are clearest in green.
    this.channels = this.scans.flatMap(({name, planes}) =>
      planes.length === 1
        ? [{name, planes}]
        : [
            {name: `${name} in colour`, planes},
            {name: `${name}, green`, planes: [planes[1]]},
          ],
    );
    this.markVoxels();
    this.measureOwnVoxels();
  }

  /** The place of the nearest voxel in the scene's arrays, or -1 outside them. */
  indexOf(z, y, x) {
    const {start, extent} = this;
    z = Math.round(z) - start[0];
    y = Math.round(y) - start[1];
    x = Math.round(x) - start[2];
    const inside = z >= 0 && y >= 0 && x >= 0 && z < extent[0] && y < extent[1] && x < extent[2];
    return inside ? (z * extent[1] + y) * extent[2] + x : -1;
  }

  /** Linear between voxels. */
  valueAt(plane, z, y, x) {
    const {start, extent} = this;
    z = clamp(z - start[0], 0, extent[0] - 1);
    y = clamp(y - start[1], 0, extent[1] - 1);
    x = clamp(x - start[2], 0, extent[2] - 1);
    const index = (Math.floor(z) * extent[1] + Math.floor(y)) * extent[2] + Math.floor(x);
    const alongX = at => (x % 1 ? plane[at] + (x % 1) * (plane[at + 1] - plane[at]) : plane[at]);
    const alongY = at =>
      y % 1 ? (1 - (y % 1)) * alongX(at) + (y % 1) * alongX(at + extent[2]) : alongX(at);
    return z % 1
      ? (1 - (z % 1)) * alongY(index) + (z % 1) * alongY(index + extent[1] * extent[2])
      : alongY(index);
  }

  eachVoxel(place, visit) {
    const [, height, width] = this.images.shape;
    for (const flat of place.voxels) {
      const point = [
        Math.floor(flat / (height * width)),
        Math.floor(flat / width) % height,
        flat % width,
      ];
      const index = this.indexOf(...point);
      if (index >= 0) visit(index, point);
    }
  }

  /** Done again after each decision, which can change what is applied. */
  markVoxels() {
    const own = new Set(this.images.classLabels[this.change.class]);
    const marks = (this.marks = new Uint8Array(this.labels.length));
    this.labels.forEach((label, index) => {
      if (label) marks[index] = own.has(label) ? MARKS.vessel : MARKS.otherClass;
    });
    for (const other of this.change.owner.changes) {
      const mark =
        other === this.change ? MARKS.own : other.applied ? MARKS.applied : MARKS.unapplied;
      this.eachVoxel(
        this.places.get(other.id),
        index => (marks[index] = Math.max(marks[index], mark)),
      );
    }
  }

  /** Sets the change's `centre`, its `diameter`, and the `focus`: its own voxel nearest the middle. */
  measureOwnVoxels() {
    const {position} = this.place,
      low = [...position],
      high = [...position];
    let nearest = Infinity;
    this.focus = position;
    this.unseenVoxels = this.place.count;
    this.eachVoxel(this.place, (_, point) => {
      this.unseenVoxels--;
      const distance = Math.hypot(...plus(point, position, -1));
      if (distance < nearest) [nearest, this.focus] = [distance, point];
      point.forEach((at, axis) => {
        low[axis] = Math.min(low[axis], at);
        high[axis] = Math.max(high[axis], at);
      });
    });
    this.centre = low.map((at, axis) => (at + high[axis]) / 2);
    this.diameter = Math.max(...low.map((at, axis) => (high[axis] - at) * this.spacing[axis]));
  }

  /** A window around the vessel and its background near the change, whichever is the brighter. */
  suitedWindow(planes) {
    const vessel = [],
      background = [],
      own = [];
    const brightness = index => brightnessOf(planes.map(plane => plane[index]));
    const reach = this.diameter / 2 + NEARBY_VOXELS * this.finest;
    const [zs, ys, xs] = this.centre.map((middle, axis) => {
      const voxels = reach / this.spacing[axis],
        stride = Math.ceil(voxels / (this.isFlat ? 60 : 14));
      return symmetric(Math.ceil(voxels / stride)).map(steps => middle + stride * steps);
    });
    for (const z of zs)
      for (const y of ys)
        for (const x of xs) {
          const index = this.indexOf(z, y, x);
          if (index >= 0)
            (this.marks[index] === MARKS.vessel ? vessel : background).push(brightness(index));
        }
    this.eachVoxel(this.place, index => own.push(brightness(index)));
    const [lower, middle, upper] = quantiles(background.length ? background : own, 0.25, 0.5, 0.75);
    const [darkest, brightest] = quantiles([...background, ...vessel, ...own], 0, 1);
    const shown = [
      middle,
      ...(vessel.length ? quantiles(vessel, 0.25, 0.75) : []),
      ...quantiles(own, 0.1, 0.9),
    ];
    const low = Math.min(...shown),
      high = Math.max(...shown);
    // The nearer quartile, since the other may lie in air, or outside a photograph's field of view.
    const margin = Math.max(0.4 * (high - low), 5 * Math.min(middle - lower, upper - middle));
    const from = Math.max(low - margin, darkest),
      to = Math.min(high + margin, brightest);
    return {width: to - from || 1, level: (from + to) / 2};
  }
}
