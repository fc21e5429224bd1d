// One frame: a heat map for a grid, and plain figures for a vector.
"use strict";

// Each is lighter than the one before, so the map reads without colour.
const HEAT = [
  [14, 17, 40],
  [68, 34, 110],
  [160, 48, 104],
  [232, 98, 50],
  [252, 184, 74],
  [255, 248, 214],
];
const GAMMA = 1.6; // keeps the background dark, so that what stands out from it shows

function heat(share) {
  const at = clamp(share, 0, 1) ** GAMMA * (HEAT.length - 1);
  const below = Math.min(Math.floor(at), HEAT.length - 2);
  return HEAT[below].map((part, index) => part + (HEAT[below + 1][index] - part) * (at - below));
}

function heatMap(rows, [low, high]) {
  const canvas = element("canvas");
  canvas.width = rows[0].length;
  canvas.height = rows.length;
  const image = new ImageData(canvas.width, canvas.height);
  rows.flat().forEach((value, index) => {
    if (value === null) return;
    const share = (value - low) / (high - low || 1);
    image.data.set([...heat(share), 255], 4 * index);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The least and the greatest of nested values, or null if all are missing. */
function extent(nested) {
  const values = nested.flat(Infinity).filter((value) => value !== null);
  const widen = ([low, high], value) => [Math.min(low, value), Math.max(high, value)];
  return values.length ? values.reduce(widen, [Infinity, -Infinity]) : null;
}

/** The elements of a figure. `zones` are {name, box, own}, and boxes are [top, left, height, width]. */
function drawPicture(picture, range) {
  if (!picture) return [];
  range ??= [0, 1];
  const { values, shape, box, zones = [], mask = [], columns } = picture;
  if (shape.length === 1) {
    const entry = (value, at) =>
      fact(columns?.[at] ?? `#${at}`, value === null ? "missing" : quantity(value));
    return [element("dl", "values", ...values.map(entry))];
  }
  const grid = element("div", "grid");
  const place = (piece, [top, left, height, width]) => {
    piece.style.top = percent(top / shape[0]);
    piece.style.left = percent(left / shape[1]);
    piece.style.height = percent(height / shape[0]);
    piece.style.width = percent(width / shape[1]);
    grid.append(piece);
  };
  const named = (kind, name) => element("div", kind, element("span", "", name));
  place(heatMap(values, range), [0, 0, ...shape]);
  for (const masked of mask) place(named("mask", "mask"), masked);
  for (const zone of zones) place(named(zone.own ? "zone own" : "zone", zone.name), zone.box);
  if (box) place(element("div", "box"), box);
  const decimals = clamp(2 - Math.floor(Math.log10(range[1] - range[0] || 1) + 0.7), 0, 20);
  const [low, high] = range.map((value) => `${+value.toFixed(decimals)}`);
  grid.style.setProperty("--aspect", shape[1] / shape[0]);
  grid.setAttribute("role", "img");
  grid.setAttribute("aria-label", `Heat map from ${low} to ${high}`);
  const scale = heatMap([Array.from({ length: 64 }, (_, step) => step)], [0, 63]);
  return [grid, element("figcaption", "", low, scale, high)];
}
