// Arithmetic on points and directions, which are arrays of three numbers.

const plus = (a, b, factor = 1) => a.map((value, axis) => value + factor * b[axis]);
const times = (a, factor) => a.map(value => value * factor);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];
const unit = a => times(a, 1 / (Math.hypot(...a) || 1));
