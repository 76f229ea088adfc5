// The accuracy view's charts: a tensor's two histograms, the error along the depth, and the error against the size.
/** @import { Row } from "./accuracy_view.js" */

/** @typedef {{title: string, counts: number[], note: string}} Histogram */
/** @typedef {{isLog: boolean, span: [number, number], fits: [number, number], sides: Histogram[]}} Histograms */
/** @typedef {{nodes: number, added_bytes: number, error: number | null}} Point Null stands for infinity. */
/** @typedef {{width: number, height: number}} Size */

const AXIS = 16;
const LEFT = 42;
const LEAST_ERROR = 1e-6;

/**
 * @param {string} tag
 * @param {Record<string, string | number | (() => unknown)>} props
 * @param {unknown[]} children
 */
function shape(tag, props = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") made.addEventListener(name.slice(2), value);
    else made.setAttribute(name, String(value));
  }
  made.append(.../** @type {any[]} */ (children).flat(Infinity).filter(Boolean));
  return made;
}

/** @param {string} label @param {Size} size @param {unknown[]} parts */
const chart = (label, { width, height }, ...parts) =>
  shape("svg", { width, height, role: "img", "aria-label": label }, parts);

/** @param {string} words @param {number} x @param {number} y */
const text = (words, x, y, anchor = "middle") => shape("text", { x, y, "text-anchor": anchor }, words);

/** @type {(from: number[], to: number[]) => (value: number) => number} */
const scale = (from, to) => (value) => to[0] + ((value - from[0]) / (from[1] - from[0] || 1)) * (to[1] - to[0]);

/** @param {number | null} value */
export function figure(value) {
  if (value === null) return "∞";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e5) ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

/** @param {number} count */
function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.abs(count) || 1) / 3), 3);
  return `${figure(count / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** Round numbers between two ends. @param {number[]} ends @param {number} most */
function ticks([low, high], most, least = 0) {
  const rough = Math.max((high - low) / most, least) || 1;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

const power = (/** @type {number} */ exponent) => (Math.abs(exponent) < 3 ? `${10 ** exponent}` : `1e${exponent}`);

/**
 * One over the other, on one axis, with the range that fits behind them. The heights are logarithmic, or the few
 * elements that do the harm would not show.
 * @param {Histograms} histograms
 * @param {Size} size
 */
export function histogramChart({ isLog, span, fits, sides }, size) {
  const x = scale(span, [1, size.width - 1]);
  const [from, to] = [x(Math.max(fits[0], span[0])), x(Math.min(fits[1], span[1]))];
  const tallest = Math.log1p(Math.max(...sides.flatMap((side) => side.counts), 1));
  const each = (size.height - AXIS) / 2;
  const panels = sides.map(({ title, counts, note }, index) => {
    const [floor, width] = [each * (index + 1), (size.width - 2) / counts.length];
    const bars = counts.map((count, at) => {
      const [left, height] = [1 + at * width, count && Math.max((Math.log1p(count) / tallest) * (each - 17), 2)];
      const isOutside = left + width / 2 < from - width / 2 || left + width / 2 > to + width / 2;
      const props = { x: left, y: floor - height, width: Math.max(width - 1, 1), height };
      return count && shape("rect", { ...props, class: isOutside ? "wb-misfit" : "wb-bar" });
    });
    return [
      shape("rect", { class: "wb-fits", x: from, y: floor - each + 15, width: to - from, height: each - 15 }),
      bars,
      shape("path", { class: "wb-axis", d: `M0 ${floor}H${size.width}` }),
      text(`${title}${note ? `: ${note}` : ""}`, 0, floor - each + 12, "start"),
    ];
  });
  const labels = ticks(span, size.width / 60, isLog ? 1 : 0)
    .filter((at) => x(at) > 12 && x(at) < size.width - 12)
    .map((at) => text(isLog ? power(at) : figure(at), x(at), size.height - 3));
  const key = text(`${isLog ? "magnitudes; " : ""}shaded: what ${sides[1].title} holds`, size.width, 12, "end");
  return chart("The tensor in both precisions", size, panels, labels, key);
}

/** @param {string} words @param {number} y @param {Size} size */
const rule = (words, y, { width }) => [
  shape("path", { class: "wb-axis", d: `M${LEFT} ${y}H${width}` }),
  text(words, LEFT - 4, y + 3, "end"),
];

/**
 * A logarithmic axis of errors. Infinity is drawn at its top, and zero at its foot.
 * @param {(number | null)[]} errors
 * @param {Size} size
 */
function errorAxis(errors, size) {
  const logs = errors.map((each) => (each === null ? 0 : Math.log10(each))).filter((each) => each > -Infinity);
  const high = Math.ceil(Math.max(...logs, Math.log10(LEAST_ERROR) + 1));
  const low = Math.max(Math.floor(Math.min(...logs, high - 1)), Math.log10(LEAST_ERROR));
  const top = errors.includes(null) ? high + (high - low) / 5 : high;
  const place = scale([low, top], [size.height - AXIS, 8]);
  /** @param {number | null} error */
  const y = (error) => place(error === null ? top : Math.max(Math.log10(error), low));
  const rules = ticks([low, high], size.height / 28, 1).map((at) => rule(power(at), place(at), size));
  return { y, rules: [rules, top > high && rule("∞", place(top), size)] };
}

/** @param {string} kind @param {number[][]} points */
const line = (kind, points) => shape("polyline", { class: kind, points: points.join(" ") });

/**
 * @param {Row[]} rows
 * @param {number} chosen
 * @param {(rank: number) => unknown} choose
 * @param {Size} size
 */
export function depthChart(rows, chosen, choose, size) {
  const errors = rows.flatMap((row) => [row.accumulated, row.cost]);
  const { y, rules } = errorAxis(errors, size);
  const x = scale([0, rows.length - 1], [LEFT + 6, size.width - 6]);
  // An integer, such as a shape, is exact at any depth.
  const inOrder = rows.filter((row) => row.accumulated !== 0).sort((a, b) => a.depth - b.depth);
  const dots = rows.map(({ name, depth, cost }, rank) => {
    const props = { cx: x(depth), cy: y(cost), r: rank === chosen ? 4.5 : rows.length > 300 ? 1.8 : 2.8 };
    const kind = rank === chosen ? "wb-dot wb-chosen" : "wb-dot";
    const tip = shape("title", {}, `${name} costs ${figure(cost)}`);
    return cost !== 0 && shape("circle", { ...props, class: kind, onclick: () => choose(rank) }, tip);
  });
  const points = inOrder.map((row) => [x(row.depth), y(row.accumulated)]);
  const key = text("line: accumulated error · dots: cost", size.width, size.height - 3, "end");
  return chart("The error along the depth", size, rules, line("wb-line", points), dots.toReversed(), key);
}

/**
 * @param {Point[]} curve
 * @param {{bytes: number, error: number | null} | null} ticked
 * @param {(count: number) => unknown} choose
 * @param {Size} size
 */
export function curveChart(curve, ticked, choose, size) {
  const highest = Math.max(...[...curve, ticked].map((each) => each?.error ?? 0)) || 1;
  const place = scale([0, highest], [size.height - AXIS, 10]);
  const y = (/** @type {number | null} */ error) => place(error ?? highest);
  const rules = ticks([0, highest], size.height / 36).map((at) => rule(figure(at), place(at), size));
  const span = [Math.min(...curve.map((each) => each.added_bytes)), Math.max(...curve.map((each) => each.added_bytes))];
  const x = scale(span, [LEFT + 6, size.width - 8]);
  const dots = curve.map(({ nodes, added_bytes, error }) => {
    const tip = shape("title", {}, `The worst ${nodes} put back: error ${figure(error)}, ${bytes(added_bytes)} more`);
    return shape(
      "circle",
      { class: "wb-dot", cx: x(added_bytes), cy: y(error), r: 4, onclick: () => choose(nodes) },
      tip,
    );
  });
  const ring = ticked && shape("circle", { class: "wb-ticked", cx: x(ticked.bytes), cy: y(ticked.error), r: 7 });
  const labels = ticks(span, size.width / 90)
    .filter((at) => x(at) < size.width - 24)
    .map((at) => text(`+${bytes(at)}`, x(at), size.height - 3));
  const points = curve.map((each) => [x(each.added_bytes), y(each.error)]);
  return chart("The error against the size", size, rules, line("wb-line", points), dots, ring, labels);
}
