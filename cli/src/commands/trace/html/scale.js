// Where a time lies on the axis. Times are microseconds after the submission, and places run from 0 to 1.
"use strict";

const SECOND = 1e6, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const STEPS = [
  ...[1, 10, 100, 1e3, 1e4, 1e5, SECOND].flatMap(unit => [unit, 2 * unit, 5 * unit]),
  ...[10, 30].map(count => count * SECOND),
  ...[1, 2, 5, 10, 30].map(count => count * MINUTE),
  ...[1, 2, 6, 12].map(count => count * HOUR),
  ...[1, 2, 7, 30, 365].map(count => count * DAY),
];

// Follows the straight lines through the points (from[i], to[i]), and on past the first and the last.
function interpolate(from, to, value) {
  let low = 0, high = from.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (from[middle] <= value) low = middle; else high = middle;
  }
  return to[low] + (value - from[low]) / (from[high] - from[low]) * (to[high] - to[low]);
}

// `weigh` gives the width of the interval between two neighbours among `times`.
function makeScale(times, weigh) {
  let total = 0;
  const sums = times.map((time, index) => total += index ? weigh(time - times[index - 1]) : 0);
  const places = sums.map(sum => sum / total);
  return { place: time => interpolate(times, places, time), time: place => interpolate(places, times, place) };
}

function linearScale(times) {
  const ticks = (first, last, most) => {
    const step = STEPS.find(step => (last - first) / step <= most) ?? STEPS.at(-1);
    const start = Math.ceil(Math.max(first, 0) / step), count = Math.floor(last / step) - start + 1;
    return Array.from({ length: count }, (_, index) => (start + index) * step);
  };
  return { ...makeScale(times, gap => gap), ticks };
}

// An interval's width follows its logarithm, so a dispatch and a run of days show side by side. Only
// the times at which something happens are marked, since the scale changes at each.
function elasticScale(times) {
  const ticks = (first, last) => times.filter(time => first <= time && time <= last);
  return { ...makeScale(times, gap => Math.log1p(gap / 50) ** 1.4), ticks };
}

// With as many decimals as it takes to tell it from a time that is `near` away.
function clock(time, near = 1) {
  const digits = Math.min(6, Math.max(time < MINUTE ? 3 : 0, 6 - Math.floor(Math.log10(near))));
  const two = number => String(Math.floor(number)).padStart(2, "0");
  const fraction = String(time % SECOND).padStart(6, "0").slice(0, digits).replace(/0+$/, "");
  const decimals = fraction && "." + fraction;
  if (time < 1000) return time ? `+${time} µs` : "0";
  if (time < SECOND) return `+${Number((time / 1000).toFixed(Math.max(digits - 3, 1)))} ms`;
  if (time < MINUTE) return `+${Math.floor(time / SECOND)}${decimals} s`;
  const days = time < DAY ? "" : `${Math.floor(time / DAY)}d `;
  return `+${days}${two(time % DAY / HOUR)}:${two(time % HOUR / MINUTE)}:${two(time % MINUTE / SECOND)}${decimals}`;
}

