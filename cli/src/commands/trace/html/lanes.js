// Draws the table's spans in a lane for each host. Text only ever moves as text, never as markup.

const ROW = 22, BAR = 17, PADDING = 6, MARGIN = 16, LETTER = 6.5;
// Hundreds of spans at once, as when a wide step is dispatched, share this many rows.
const DEEPEST = 6;

const byId = id => document.getElementById(id);
const pane = byId("window"), details = byId("details");

const spans = Array.from(document.querySelectorAll("tbody tr"), tr => {
  const cell = name => tr.querySelector("." + name).textContent;
  const { start, duration, lane, track, depth } = tr.dataset;
  return {
    tr, kind: tr.className, host: cell("host"), name: cell("name"), text: cell("text"), took: cell("took"),
    start: +start, end: +start + +duration, lane: +lane, track, depth: depth % DEEPEST,
  };
});
for (const span of spans) span.cause = spans[span.tr.dataset.cause];

const lanes = arrange();
const gutter = 24 + Math.min(180, 8 * Math.max(8, ...lanes.map(lane => lane.host.length)));
const times = [...new Set(spans.flatMap(span => [span.start, span.end]))].sort((a, b) => a - b);
if (times.length < 2) times.push(SECOND);
const scales = { elastic: elasticScale(times), linear: linearScale(times) };

// The stretch of the scale that shows is from `left` to `right`.
let scale = scales.elastic, left = 0, right = 1;
let chosen, related = new Set(), isDrawn = true, drag;

// Gives each span its `y` and the `next` in its row, and returns the lanes.
function arrange() {
  const lanes = [];
  for (const span of spans) {
    const { tracks } = lanes[span.lane] ??= { host: span.host, tracks: {} };
    ((tracks[span.track] ??= [])[span.depth] ??= []).push(span);
  }
  let y = 0;
  return lanes.flat().map(({ host, tracks }) => {
    const top = y;
    y += PADDING;
    for (const row of Object.values(tracks).flat()) {
      row.forEach((span, index) => Object.assign(span, { y: y + ROW / 2, next: row[index + 1] }));
      y += ROW;
    }
    return { host, isController: top === 0, top, bottom: y += PADDING };
  });
}

const plotWidth = () => pane.clientWidth - gutter - 2 * MARGIN;
const placeAt = x => left + (x - gutter - MARGIN) / plotWidth() * (right - left);
const shorten = (text, room) => text.length <= room ? text : room < 5 ? "" : text.slice(0, room - 1) + "…";

function shape(parent, tag, attributes, text = "") {
  const element = document.createElementNS(byId("lanes").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Only what is in sight is drawn, so a job of thousands of spans stays quick.
function draw() {
  const height = lanes.at(-1).bottom;
  byId("lanes").setAttribute("height", height);
  const width = pane.clientWidth, perPlace = plotWidth() / (right - left);
  const top = pane.scrollTop - ROW, bottom = top + pane.clientHeight + 2 * ROW;
  // Browsers misdraw shapes that are millions of pixels wide.
  const x = time => Math.max(-width, Math.min(2 * width, gutter + MARGIN + (scale.place(time) - left) * perPlace));
  const meets = (a, b, low, high) => Math.max(a, b) >= low && Math.min(a, b) <= high;
  const picture = new DocumentFragment(), axis = new DocumentFragment();
  const eachLane = draw => lanes.forEach((lane, index) => {
    if (meets(lane.top, lane.bottom, top, bottom)) {
      draw(lane, { class: index % 2 ? "odd" : "even", y: lane.top, height: lane.bottom - lane.top });
    }
  });

  eachLane((_, band) => shape(picture, "rect", { ...band, width }));
  for (const { at, label } of ticks(x, width)) {
    shape(picture, "line", { class: "tick", x1: at, x2: at, y2: height });
    shape(axis, "line", { class: "tick", x1: at, x2: at, y1: 6, y2: 26 });
    shape(axis, "text", { x: at + 4, y: 14 }, label);
  }
  for (const span of spans) {
    // Arrows within a lane, and those that only pass through, would bury the rest.
    const isTelling = span.cause?.lane !== span.lane && meets(span.y, span.y, top, bottom);
    if (span.cause && (isTelling || related.has(span))) drawArrow(picture, span, x);
  }
  for (const span of spans) {
    if (meets(span.y, span.y, top, bottom) && meets(x(span.start), x(span.end), gutter, width)) {
      drawSpan(picture, span, x, width);
    }
  }
  eachLane((lane, band) => {
    shape(picture, "rect", { ...band, width: gutter });
    shape(picture, "text", { class: "host", x: 10, y: lane.top + PADDING + ROW / 2 }, shorten(lane.host, 22));
    if (lane.isController) shape(picture, "text", { class: "role", x: 10, y: lane.top + PADDING + ROW + 5 }, "controller");
  });
  shape(picture, "line", { class: "tick", x1: gutter, x2: gutter, y2: height });
  byId("lanes").replaceChildren(picture);
  byId("axis").replaceChildren(axis);
  isDrawn = true;
}

function ticks(x, width) {
  const kept = [];
  for (const time of scale.ticks(scale.time(placeAt(gutter)), scale.time(placeAt(width)), width / 150)) {
    if (!kept.length || x(time) - x(kept.at(-1)) > 24 + LETTER * clock(kept.at(-1)).length) kept.push(time);
  }
  const marks = kept.map((time, index) => {
    const near = Math.min(time - (kept[index - 1] ?? -Infinity), (kept[index + 1] ?? Infinity) - time, SECOND);
    return { at: Math.round(x(time)) + 0.5, label: clock(time, near / 10) };
  });
  return marks.filter(({ at, label }) => at + LETTER * label.length < width);
}

const emphasis = span => !chosen ? "" : span === chosen ? "chosen related" : related.has(span) ? "related" : "unrelated";

function drawSpan(picture, span, x, width) {
  const from = x(span.start), to = x(span.end), look = `${span.kind} ${emphasis(span)}`;
  const element = span.start === span.end
    ? shape(picture, "path", { class: `moment ${look}`, d: `M${from} ${span.y - 7}l7 7-7 7-7-7z` })
    : shape(picture, "rect", { class: `bar ${look}`, x: from, y: span.y - BAR / 2, width: Math.max(to - from, 2), height: BAR, rx: 2 });
  element.span = span;

  // The label goes inside the bar, or after it if there is more room there.
  const label = span.took ? `${span.text} · ${span.took}` : span.text;
  const edge = Math.min(span.next ? x(span.next.start) - 8 : width, width);
  const inside = Math.max(from, gutter) + 5, after = to + (span.took ? 6 : 10);
  const [within, beyond] = [Math.min(to, width) - inside - 2, edge - after].map(room => Math.floor(room / LETTER));
  const [at, room] = within >= Math.min(label.length, beyond, 24) ? [inside, within] : [after, beyond];
  shape(picture, "text", { class: emphasis(span), x: at, y: span.y }, shorten(label, room));
}

// It leaves the cause at the last time that is not after the effect.
function drawArrow(picture, span, x) {
  const { cause } = span, way = Math.sign(span.y - cause.y);
  if (!way) return;
  const [x1, y1] = [x(Math.min(cause.end, span.start)), cause.y + way * BAR / 2];
  const [x2, y2] = [x(span.start), span.y - way * BAR / 2];
  const middle = (y1 + y2) / 2, back = y2 - 4 * way;
  const d = `M${x1} ${y1}C${x1} ${middle} ${x2} ${middle} ${x2} ${y2}M${x2 - 3} ${back}L${x2} ${y2}L${x2 + 3} ${back}`;
  shape(picture, "path", { class: `arrow ${emphasis(related.has(cause) ? span : cause)}`, d });
}

function redraw() {
  if (isDrawn) requestAnimationFrame(draw);
  isDrawn = false;
}

function show(from, to) {
  const size = Math.min(to - from, 1);
  unpin();
  left = Math.max(0, Math.min(from, 1 - size));
  right = left + size;
  redraw();
}

function zoom(factor, around = (left + right) / 2) {
  const from = around - (around - left) * factor, to = around + (right - around) * factor;
  if (factor > 1 || scale.time(to) - scale.time(from) >= 10) show(from, to);
}

const pan = pixels => show(placeAt(gutter + MARGIN + pixels), placeAt(gutter + MARGIN + plotWidth() + pixels));

function zoomTo(span) {
  const room = span.end === span.start ? 2000 : Math.max((span.end - span.start) / 10, 10);
  const [from, to] = [scale.place(span.start), scale.place(span.end)];
  const margin = scale === scales.linear ? scale.place(room) : Math.max((to - from) / 4, 3 / times.length);
  show(from - margin, to + margin);
}

function setScale(name) {
  const [first, last] = [scale.time(left), scale.time(right)];
  scale = scales[name];
  for (const id in scales) byId(id).setAttribute("aria-pressed", id === name);
  show(scale.place(first), scale.place(last));
}

// Picks out a span with all that led to it, and all that it led to.
function choose(span) {
  chosen?.tr.classList.remove("chosen");
  chosen = span;
  chosen?.tr.classList.add("chosen");
  related = new Set(span ? [span] : []);
  for (const other of spans) if (related.has(other.cause)) related.add(other);
  for (let cause = span?.cause; cause; cause = cause.cause) related.add(cause);
  unpin();
  redraw();
}

function unpin() {
  details.classList.remove("pinned");
  details.hidden = true;
}

function describe(span, { clientX, clientY }) {
  details.hidden = !span;
  if (!span) return;
  const line = (className, ...parts) => {
    const element = Object.assign(document.createElement("div"), { className });
    element.append(...parts);
    return element;
  };
  details.className = span.kind;
  details.replaceChildren(
    line("name", `${span.name} on ${span.host}`),
    line("text", span.text),
    line("when", `at ${clock(span.start)}${span.took && ", for " + span.took}`),
    line("facts", ...span.tr.querySelector(".facts").cloneNode(true).children),
  );
  // What a span led to is usually below it.
  const above = clientY - 16 - details.offsetHeight;
  details.style.left = Math.max(0, Math.min(clientX + 12, innerWidth - details.offsetWidth - 24)) + "px";
  details.style.top = (above >= 0 ? above : clientY + 16) + "px";
}

const isPinned = () => details.classList.contains("pinned");
const pointedAt = event => document.elementFromPoint(event.clientX, event.clientY)?.span;

pane.onpointerdown = event => { if (event.button === 0) drag = { x: event.clientX, hasMoved: false }; };
onpointermove = event => {
  if (drag && event.buttons && (drag.hasMoved ||= Math.abs(event.clientX - drag.x) > 3)) {
    pan(drag.x - event.clientX);
    drag.x = event.clientX;
  } else if (!isPinned()) {
    describe(pointedAt(event), event);
  }
};
onmouseup = event => {
  // The shapes are made anew between two clicks, so the browser would send no dblclick.
  if (drag && !drag.hasMoved && event.detail === 2 && chosen) {
    zoomTo(chosen);
  } else if (drag && !drag.hasMoved) {
    choose(pointedAt(event));
    describe(chosen, event);
    details.classList.toggle("pinned", !!chosen);
  }
  drag = null;
};
addEventListener("pointercancel", () => drag = null);
pane.addEventListener("wheel", event => {
  const around = placeAt(event.clientX - pane.getBoundingClientRect().left);
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.max(-0.7, Math.min(0.7, event.deltaY / 100))), around);
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
  else return;
  event.preventDefault();
}, { passive: false });

const zoomIn = () => zoom(0.5, chosen && scale.place(chosen.start)), zoomOut = () => zoom(2), fit = () => show(0, 1);
const keys = {
  "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: fit,
  ArrowLeft: () => pan(-80), ArrowRight: () => pan(80), Escape: () => choose(),
};
onkeydown = event => { if (!event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key]?.(); };
Object.entries({ in: zoomIn, out: zoomOut, fit }).forEach(([id, act]) => byId(id).onclick = act);
for (const name in scales) byId(name).onclick = () => setScale(name);
for (const span of spans) {
  span.tr.onclick = () => {
    if (!getSelection().isCollapsed) return;
    choose(span);
    zoomTo(span);
    pane.scrollTop = span.y - pane.clientHeight / 2;
    byId("chart").scrollIntoView({ block: "nearest" });
  };
}
pane.onscroll = onresize = redraw;
onscroll = unpin;

byId("chart").hidden = false;
draw();
