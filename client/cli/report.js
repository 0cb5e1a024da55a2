// Draws the report's timeline, with utilisation under it on the same axis. A canvas, and one mark
// for all the bars that share a pixel, keep it quick at any number of tasks.
"use strict";

/** @param {string} id */
function element(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

// A bar is [start, duration, class, name], in nanoseconds. A higher class is drawn over a lower.
/** @typedef {[number, number, number, string]} Bar */
/** @type {{name: string, bars: Bar[]}[]} */
const tracks = JSON.parse(element("tracks").textContent ?? "");
const CLASSES = ["--other", "--task", "--critical", "--failure"];
const LEFT = 110, RIGHT = 20, TOP = 24, GAP = 34, LOAD = 70;

const canvas = /** @type {HTMLCanvasElement} */ (element("timeline"));
const pointed = element("pointed");
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const row = Math.min(26, 520 / tracks.length);
const loadTop = TOP + row * tracks.length + GAP;
const extent = tracks.reduce(
  (end, track) => track.bars.reduce((most, bar) => Math.max(most, bar[0] + bar[1]), end), 1);

let view = [0, extent];
let width = 1; // of the plot, in pixels
let load = new Float64Array(); // for each pixel, how many tasks ran on average
/** @type {number | null} */
let dragged = null; // where a drag began

/** @param {number} time */
const toPixel = (time) => ((time - view[0]) / (view[1] - view[0])) * width;
/** @param {number} pixel */
const toTime = (pixel) => view[0] + (pixel / width) * (view[1] - view[0]);
/** @param {number} pixel */
const clamp = (pixel) => Math.min(Math.max(pixel, 0), width);
/** @param {string} name */
const colour = (name) => getComputedStyle(canvas).getPropertyValue(name);

/** @type {[number, string][]} */
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];

/** @param {number} time */
function formatTime(time, scale = time, digits = 3) {
  const [size, unit] = UNITS.find(([least]) => scale >= least) ?? [1, "ns"];
  return `${Number((time / size).toPrecision(digits))} ${unit}`;
}

/**
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {CanvasTextAlign} align
 * @param {number} [room] the most pixels that it may take
 */
function label(text, x, y, align, room) {
  pen.fillStyle = colour("--faint");
  pen.textAlign = align;
  pen.fillText(text, x, y, room);
}

function drawAxis() {
  const rough = (view[1] - view[0]) / Math.max(width / 110, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
  for (let tick = Math.ceil(view[0] / step); tick * step <= view[1]; tick++) {
    const x = Math.round(toPixel(tick * step));
    pen.fillStyle = colour("--rule");
    pen.fillRect(x, TOP - 4, 1, loadTop - GAP - TOP + 4);
    pen.fillRect(x, loadTop, 1, LOAD);
    label(formatTime(tick * step, view[1], 12), x, 10, "center");
  }
}

function drawBars() {
  const height = row > 6 ? row - 3 : Math.max(row, 1);
  CLASSES.forEach((name, wanted) => {
    pen.fillStyle = colour(name);
    tracks.forEach((track, index) => {
      let drawn = -1;
      for (const [start, duration, kind] of track.bars) {
        if (kind !== wanted || start > view[1] || start + duration < view[0]) continue;
        const from = Math.floor(clamp(toPixel(start)));
        const to = Math.max(Math.floor(clamp(toPixel(start + duration))), from + 1);
        if (to <= drawn) continue;
        pen.fillRect(from, TOP + index * row, to - from - (to - from > 3 ? 1 : 0), height);
        drawn = to;
      }
    });
  });
  for (let index = 0; index < tracks.length; index += Math.ceil(14 / row))
    label(tracks[index].name, -10, TOP + index * row + height / 2, "right", LEFT - 12);
}

function measureLoad() {
  const partial = new Float64Array(width + 1);
  const change = new Int32Array(width + 2);
  for (const track of tracks) {
    for (const [start, duration] of track.bars) {
      const from = clamp(toPixel(start)), to = clamp(toPixel(start + duration));
      partial[Math.floor(from)] -= from % 1;
      partial[Math.floor(to)] += to % 1;
      change[Math.floor(from)]++;
      change[Math.floor(to)]--;
    }
  }
  let whole = 0;
  return partial.map((part, pixel) => (whole += change[pixel]) + part);
}

function drawLoad() {
  load = measureLoad();
  pen.fillStyle = colour("--task");
  for (let pixel = 0; pixel < width; pixel++) {
    const height = Math.min(load[pixel] / tracks.length, 1) * LOAD;
    pen.fillRect(pixel, loadTop + LOAD - height, 1, height);
  }
  label("Utilisation: tasks running at once", 0, loadTop - 12, "left");
  label(String(tracks.length), -10, loadTop + 4, "right");
  label("0", -10, loadTop + LOAD - 4, "right");
}

function draw() {
  const scale = window.devicePixelRatio;
  width = Math.max(canvas.clientWidth - LEFT - RIGHT, 1);
  canvas.style.height = `${loadTop + LOAD}px`;
  canvas.width = canvas.clientWidth * scale;
  canvas.height = (loadTop + LOAD) * scale;
  pen.setTransform(scale, 0, 0, scale, LEFT * scale, 0);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis();
  drawBars();
  drawLoad();
}

/**
 * @param {number} pixel
 * @param {number} y
 */
function describe(pixel, y) {
  const time = toTime(pixel);
  if (y >= loadTop)
    return `${(load[Math.floor(pixel)] ?? 0).toFixed(1)} running at ${formatTime(time)}`;
  const track = tracks[Math.floor((y - TOP) / row)];
  const slack = toTime(2) - view[0];
  /** @type {(margin: number) => (bar: Bar) => boolean} */
  const near = (margin) => ([start, duration]) =>
    start - margin <= time && time <= start + duration + margin;
  const bar = track?.bars.find(near(0)) ?? track?.bars.find(near(slack));
  return bar && `${bar[3]} on ${track.name}: ${formatTime(bar[1])}, from ${formatTime(bar[0])}`;
}

/** @param {PointerEvent} event */
const pixelOf = (event) => clamp(event.offsetX - LEFT);

canvas.addEventListener("pointerdown", (event) => {
  dragged = pixelOf(event);
});
canvas.addEventListener("pointermove", (event) => {
  if (dragged === null || !event.buttons) {
    pointed.textContent = describe(pixelOf(event), event.offsetY) || pointed.textContent;
    return;
  }
  draw();
  pen.fillStyle = "#8884";
  pen.fillRect(dragged, TOP, pixelOf(event) - dragged, loadTop + LOAD);
});
canvas.addEventListener("pointerup", (event) => {
  const ends = [dragged ?? pixelOf(event), pixelOf(event)].sort((a, b) => a - b);
  if (ends[1] - ends[0] > 4 && toTime(ends[1]) - toTime(ends[0]) >= 10) view = ends.map(toTime);
  dragged = null;
  draw();
});
canvas.addEventListener("dblclick", () => {
  view = [0, extent];
  draw();
});
window.addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
