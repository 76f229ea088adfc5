// Saving a picture as it looks now, in the current theme.
import { download } from "./dom.js";

const STYLES = [
  ...["fill", "fill-opacity", "stroke", "stroke-opacity", "stroke-width", "stroke-dasharray", "paint-order"],
  ...["font-family", "font-size", "font-weight", "font-style", "text-anchor"],
];
const LONGEST_SIDE = 16_000; // What browsers allow a canvas.
const MOST_PIXELS = 100e6;

/**
 * @param {SVGSVGElement} svg
 * @param {string} format
 */
export async function savePicture(svg, format) {
  const blob = new Blob([withStyles(svg)], { type: "image/svg+xml" });
  download(`graph.${format}`, format === "png" ? await rasterised(blob) : blob);
}

/** @param {SVGSVGElement} svg */
function withStyles(svg) {
  const copy = /** @type {SVGSVGElement} */ (svg.cloneNode(true));
  const originals = svg.querySelectorAll("rect, path, text");
  copy.querySelectorAll("rect, path, text").forEach((part, at) => {
    const computed = getComputedStyle(originals[at]);
    for (const name of STYLES) part.setAttribute(name, computed.getPropertyValue(name));
  });
  copy.setAttribute("style", `background: ${getComputedStyle(svg.closest(".wb") ?? svg).backgroundColor}`);
  return new XMLSerializer().serializeToString(copy);
}

/** @param {Blob} blob */
async function rasterised(blob) {
  const image = new Image();
  image.src = URL.createObjectURL(blob);
  await image.decode();
  const { width, height } = image;
  const scale = Math.min(2, LONGEST_SIDE / Math.max(width, height), Math.sqrt(MOST_PIXELS / (width * height)));
  const canvas = new OffscreenCanvas(Math.ceil(width * scale), Math.ceil(height * scale));
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return canvas.convertToBlob();
}
