// Fetches a case's images, from this page or the folder beside it, and unpacks what is asked for.

const CASES_KEPT = 6; // of those that were loaded from the folder
const requests = new Map(); // by key: a promise of the images, with its resolve and reject

function requestFor(key) {
  if (!requests.has(key)) {
    const request = {};
    request.promise = new Promise((resolve, reject) => Object.assign(request, {resolve, reject}));
    requests.set(key, request);
  }
  return requests.get(key);
}

/** Each case's script calls this. */
function receiveImages(key, images) {
  requestFor(key).resolve(images);
}

const pageIsRead = new Promise(resolve => addEventListener("DOMContentLoaded", resolve));

function imagesOf(owner) {
  if (!owner.hasImages) {
    return Promise.reject(
      new Error(
        "This case was refined without --report. Refine it again with that flag to see it.",
      ),
    );
  }
  const key = `${owner.file}/${owner.run}`;
  if (requests.has(key)) return requests.get(key).promise;
  const request = requestFor(key);
  // Too late to matter once the images have come.
  const giveUp = () =>
    request.reject(
      new Error(
        "The images of this case are missing, or are another run's. " +
          "Keep the folder report_images beside this page, or run the command again.",
      ),
    );
  if (review.imagesFolder) {
    const script = element("script", {
      src: `${review.imagesFolder}/${encodeURIComponent(owner.file)}.js`,
    });
    script.onload = script.onerror = () => {
      giveUp();
      script.remove();
    };
    document.head.append(script);
    request.promise
      .finally(() =>
        [...requests.keys()].slice(0, -CASES_KEPT).forEach(old => requests.delete(old)),
      )
      .catch(() => {});
  } else {
    pageIsRead.then(giveUp);
  }
  return request.promise;
}

async function unpack(text) {
  const letters = atob(text),
    bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  const inflater = new DecompressionStream("deflate"),
    writer = inflater.writable.getWriter();
  writer.write(bytes);
  writer.close();
  return new Uint8Array(await new Response(inflater.readable).arrayBuffer());
}

/** The codes of one brick, from the differences that `bricks.py` packs. */
async function unpackBrick(text, count) {
  const bytes = await unpack(text),
    isWide = bytes.length > count;
  const codes = isWide ? new Uint16Array(count) : bytes;
  for (let i = 0, code = 0; i < count; i++) {
    codes[i] = code + bytes[i] + (isWide ? bytes[count + i] << 8 : 0);
    code = codes[i];
  }
  return codes;
}

/** The values of a plane from the index `start` up to `stop`, as one flat array. */
async function cutOut(images, plane, [start, stop]) {
  const {brickSize: size, brickCounts: counts, shape} = images;
  const extent = stop.map((end, axis) => end - start[axis]);
  const values = new Float32Array(extent[0] * extent[1] * extent[2]).fill(plane.offset);

  async function paste(place) {
    const text = plane.bricks[(place[0] * counts[1] + place[1]) * counts[2] + place[2]];
    if (!text) return;
    const codes = await unpackBrick(text, size[0] * size[1] * size[2]);
    const corner = place.map((index, axis) =>
      Math.min(index * size[axis], shape[axis] - size[axis]),
    );
    const from = corner.map((first, axis) => Math.max(first, start[axis]));
    const to = corner.map((first, axis) => Math.min(first + size[axis], stop[axis]));
    for (let z = from[0]; z < to[0]; z++) {
      for (let y = from[1]; y < to[1]; y++) {
        const source = ((z - corner[0]) * size[1] + y - corner[1]) * size[2] - corner[2];
        const target = ((z - start[0]) * extent[1] + y - start[1]) * extent[2] - start[2];
        for (let x = from[2]; x < to[2]; x++)
          values[target + x] = plane.offset + plane.scale * codes[source + x];
      }
    }
  }

  const [zs, ys, xs] = size.map((edge, axis) => {
    const first = Math.floor(start[axis] / edge);
    return Array.from({length: Math.ceil(stop[axis] / edge) - first}, (_, i) => first + i);
  });
  await Promise.all(zs.flatMap(z => ys.flatMap(y => xs.map(x => paste([z, y, x])))));
  return values;
}

/** Once per case: each change's place and voxels by id, and the overviews' pixels. */
async function unpackCase(images) {
  const voxels = new Uint32Array((await unpack(images.voxels)).buffer);
  const places = new Map();
  let used = 0;
  for (const place of images.changes) {
    places.set(place.id, {...place, voxels: voxels.subarray(used, (used += place.count))});
  }
  const overviews = await Promise.all(
    images.overviews.map(async one => ({...one, pixels: await unpack(one.pixels)})),
  );
  return {places, overviews};
}
