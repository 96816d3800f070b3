// Draws the boxes and bundles of a folded fabric: in rows by tier, or in a ring if it has no tiers.
import { h, svg } from "./dom.js";
import { GRADIENT, colour, count, percent } from "./format.js";

const WIDTH = 1180;
const ROW = 128;
const HEIGHT = 46;
const LETTER = 6.4;

function inRows(boxes) {
  const rank = (box) => (box.tier < 0 ? Infinity : box.tier);
  const ranks = [...new Set(boxes.map(rank))].sort((a, b) => b - a);
  const top = (box) => 36 + ranks.indexOf(rank(box)) * ROW;
  const places = boxes.map((box) => {
    const row = boxes.filter((other) => other.tier === box.tier);
    const slot = WIDTH / row.length;
    return { x: slot * (row.indexOf(box) + 0.5), y: top(box), width: Math.min(slot - 8, 150) };
  });
  boxes.forEach((box, index) => {
    if (box.tier === 0) places[index] = { ...places[box.under], y: top(box) - 36 };
  });
  return { places, height: Math.max(...places.map((place) => place.y)) + 36 };
}

function inRing(boxes) {
  const ring = boxes.filter((box) => box.tier > 0);
  const optical = boxes.filter((box) => box.tier < 0);
  const radius = Math.min(90 + ring.length * 16, 330);
  const middle = radius + 110;
  const width = Math.min(110, 2000 / ring.length);
  const around = (box, scale) => {
    const angle = (2 * Math.PI * ring.indexOf(box)) / ring.length - Math.PI / 2;
    const [across, down] = [Math.min(radius * 1.8, 400) + scale * (width + 22), radius + scale * 66];
    return { x: WIDTH / 2 + Math.cos(angle) * across, y: middle + Math.sin(angle) * down, width };
  };
  const places = boxes.map((box) => {
    if (box.tier >= 0) return box.tier ? around(box, 0) : around(boxes[box.under], 1);
    const slot = Math.min(110, 500 / optical.length);
    return { x: WIDTH / 2 + (optical.indexOf(box) - (optical.length - 1) / 2) * slot, y: middle, width: slot - 8 };
  });
  return { places, height: 2 * middle };
}

function fitted(text, width) {
  const room = Math.max(Math.floor((width - 4) / LETTER), 3);
  const head = Math.floor((room - 1) / 3);
  return text.length <= room ? text : `${text.slice(0, head)}…${text.slice(head + 1 - room)}`;
}

function cells(box, width, measure) {
  const values = box[measure];
  const rows = Math.ceil(Math.sqrt((values.length * 22) / width));
  const columns = Math.ceil(values.length / rows);
  const [across, down] = [(width - 8) / columns, (values.length > 1 ? 20 : 8) / rows];
  return values.map((value, index) =>
    svg("rect", {
      x: 4 - width / 2 + (index % columns) * across,
      y: (values.length > 1 ? -1 : 9) + Math.floor(index / columns) * down,
      width: across - 0.6,
      height: down - 0.6,
      fill: box.broken[index] && values.length > 1 ? "var(--bad)" : colour(value),
    }),
  );
}

function drawBox(box, { x, y, width }, measure, open) {
  const label = (text, down, kind) => svg("text", { y: down, class: kind }, fitted(text, width));
  const frame = (kind) => svg("rect", { x: -width / 2, y: -HEIGHT / 2, width, height: HEIGHT, rx: 6, class: kind });
  const where = { transform: `translate(${x} ${y})` };
  if (box.tier === 0) {
    const hint = svg("title", {}, `${box.names}\n${count(box.count, "host")}, ${count(box.nics, "NIC")}`);
    const named = box.label.length * LETTER < width;
    const lines = named ? [box.label, count(box.nics, "NIC")] : [box.nics.toLocaleString(), box.nics > 1 ? "NICs" : "NIC"];
    return svg("g", where, hint, frame("hosts"), label(lines[0], -3), label(lines[1], 13, "faint"));
  }
  const known = box[measure].filter((value) => value != null);
  const busiest = percent(known.length ? Math.max(...known) : null);
  const hint = svg("title", {}, `${box.names}\n${count(box.count, "switch", "switches")}; busiest link: ${busiest}`);
  const kind = `switch ${box.tier < 0 ? "optical" : ""} ${box.broken.includes(true) ? "broken" : ""}`;
  const name = box.count > 1 && fitted(box.label, width) !== box.label ? `${box.first}…` : box.label;
  const group = svg("g", where, hint, frame(kind), label(name, box.count > 1 ? -8 : -1), cells(box, width, measure));
  return open && box.opens != null ? svg("a", { href: open(box.opens), "data-pod": box.opens }, group) : group;
}

function drawBundle(bundle, boxes, places, measure, inRows, crowded) {
  const [from, to] = [places[bundle.a], places[bundle.b]].sort((a, b) => a.y - b.y || a.x - b.x);
  const [edge, middle] = [inRows ? HEIGHT / 2 : 0, (from.x + to.x) / 2];
  let d = `M${from.x} ${from.y + edge}L${to.x} ${to.y - edge}`;
  if (inRows && from.y === to.y) d = `M${from.x} ${from.y - edge}Q${middle} ${from.y - 110} ${to.x} ${to.y - edge}`;
  else if (bundle.kind === "circuit") d = `M${from.x} ${from.y}Q${middle + (to.y - from.y) / 6} ${(from.y + to.y) / 2 - (to.x - from.x) / 6} ${to.x} ${to.y}`;
  const facts = [
    `${boxes[bundle.a].label} – ${boxes[bundle.b].label}: ${count(bundle.count, bundle.kind)}`,
    `busiest: ${percent(bundle.load)}; most booked: ${percent(bundle.booked)}`,
    bundle.down ? `${bundle.down} down` : "",
    bundle.drained ? `${bundle.drained} drained` : "",
  ];
  const value = bundle[measure];
  const path = (attributes) => svg("path", { d, ...attributes }, svg("title", {}, facts.filter(Boolean).join("\n")));
  const thickness = (crowded ? 0.7 : 1.3) * (1 + Math.min(value ?? 0, 1) * 1.5);
  const fibre = boxes[bundle.a].tier < 0 || boxes[bundle.b].tier < 0;
  const look = fibre ? { class: "fibre" } : { stroke: colour(value), "stroke-width": thickness };
  return [
    bundle.kind === "circuit" && path({ class: "circuit" }),
    bundle.down + bundle.drained < bundle.count && path(look),
    (bundle.down > 0 || bundle.drained > 0) && path({ class: bundle.down ? "down" : "drained" }),
  ];
}

export const key = (kind) => h("span", {}, svg("svg", { viewBox: "0 0 28 10" }, svg("path", { d: "M0 5H28", class: kind })), kind);

export const scale = (low, high) =>
  h("span", {}, low, h("span", { class: "gradient", style: { background: GRADIENT } }), high);

// `measure` is "load" or "booked". `open` gives the address of a pod's own picture.
export function picture({ boxes, bundles, direct }, measure, open) {
  const { places, height } = direct ? inRing(boxes) : inRows(boxes);
  const weight = (bundle) => (bundle.down || bundle.drained ? 2 : (bundle[measure] ?? -1));
  const lines = bundles
    .toSorted((a, b) => weight(a) - weight(b))
    .map((bundle) => drawBundle(bundle, boxes, places, measure, !direct, bundles.length > 120));
  const shapes = boxes.map((box, index) => drawBox(box, places[index], measure, open));
  return [
    svg("svg", { class: "picture", viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": "The fabric" }, lines, shapes),
    h("div", { class: "legend" }, scale("0", "100% of link speed"), ["fibre", "circuit", "down", "drained"].map(key)),
  ];
}
