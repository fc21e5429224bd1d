// One frame: a heat map for a grid, and plain figures for a number or a vector.
"use strict";

// Each is lighter than the one before, so the map reads without colour.
const HEAT = [[14, 17, 40], [68, 34, 110], [160, 48, 104], [232, 98, 50], [252, 184, 74], [255, 248, 214]];
const GAMMA = 1.6; // keeps the background dark, so that what stands out from it shows

function heat(share) {
  const at = Math.min(Math.max(share, 0), 1) ** GAMMA * (HEAT.length - 1);
  const below = Math.min(Math.floor(at), HEAT.length - 2);
  return HEAT[below].map((part, index) => part + (HEAT[below + 1][index] - part) * (at - below));
}

function heatMap(rows, [low, high]) {
  const canvas = element("canvas");
  const image = new ImageData((canvas.width = rows[0].length), (canvas.height = rows.length));
  rows.flat().forEach((value, index) => {
    if (value !== null) image.data.set([...heat((value - low) / (high - low || 1)), 255], 4 * index);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The least and the greatest value, or null if all are missing. */
function extent(pictures) {
  const values = pictures.flat(2).filter((value) => value !== null);
  const widen = ([low, high], value) => [Math.min(low, value), Math.max(high, value)];
  return values.length ? values.reduce(widen, [Infinity, -Infinity]) : null;
}

const fact = (term, value) => element("div", "", element("dt", "", term), element("dd", "", value));

/** The region's own picture, and with `neighbours` those of its device's other zones too. */
function drawFrame(region, { picture, box }, range, neighbours) {
  if (region.shape.length === 0) return [element("dl", "reading", fact("Value", rounded(picture, 6)))];
  if (picture === null) return [element("p", "reading note", "Waiting for a frame")];
  if (region.shape.length === 1) {
    const name = (index) => region.model.columns?.[index] ?? `#${index}`;
    return [element("dl", "values", ...picture.map((value, at) => fact(name(at), rounded(value, 5))))];
  }

  const own = region.zones.find((zone) => zone.name === region.name)?.box ?? [0, 0, ...region.shape];
  const zones = neighbours ? region.zones : [];
  const boxes = [own, ...zones.map((zone) => zone.box), ...region.mask];
  const far = (side) => region.whole?.[side] ?? Math.max(...boxes.map((b) => b[side] + b[side + 2]));
  const view = zones.length ? [0, 0, far(0), far(1)] : own;

  const grid = element("div", "grid");
  grid.style.setProperty("--aspect", view[3] / view[2]);
  const place = (piece, [top, left, height, width]) => {
    piece.style.top = percent((top - view[0]) / view[2]);
    piece.style.left = percent((left - view[1]) / view[3]);
    piece.style.height = percent(height / view[2]);
    piece.style.width = percent(width / view[3]);
    grid.append(piece);
  };
  for (const zone of zones) if (zone.picture) place(heatMap(zone.picture, range), zone.box);
  place(heatMap(picture, range), own);
  for (const mask of region.mask) place(element("div", "mask", element("span", "", "mask")), mask);
  for (const zone of zones) {
    const kind = zone.name === region.name ? "zone own" : "zone";
    place(element("div", kind, element("span", "", zone.zone)), zone.box);
  }
  if (box) place(element("div", "box"), [own[0] + box[0], own[1] + box[1], box[2], box[3]]);
  grid.setAttribute("role", "img");
  grid.setAttribute("aria-label", `Heat map from ${rounded(range[0])} to ${rounded(range[1])}`);

  const scale = heatMap([Array.from({ length: 64 }, (_, step) => step)], [0, 63]);
  return [grid, element("figcaption", "", rounded(range[0]), scale, rounded(range[1]))];
}
