// Timelines, for the live page and the replay report alike.
// Text reaches the document only as text nodes, so a region's name cannot become markup.
"use strict";

// In place of a label.
const MISSING = -1;
const OPEN = -2;

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits = 3) => (number === null ? "missing" : `${+number.toPrecision(digits)}`);
const percent = (share) => `${100 * share}%`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Each run of equal values, as [value, start, length]. */
function runs(values) {
  const found = [];
  values.forEach((value, index) => {
    if (index && value === values[index - 1]) found.at(-1)[2]++;
    else found.push([value, index, 1]);
  });
  return found;
}

/** The changes of label. Missing and open frames neither make one nor hide one. */
const flips = (values) => Math.max(runs(values.filter((value) => value >= 0)).length - 1, 0);

function swatch(value, labels) {
  if (value < 0) return element("i", value === OPEN ? "open" : "missing");
  if (labels[value] === "idle") return element("i", "idle");
  if (labels.length === 2 && labels.includes("idle")) return element("i", "on");
  const made = element("i", "on hued");
  made.style.setProperty("--hue", 50 + value * 137.5);
  return made;
}

/**
 * A caption and a lane with room for `room` frames, the first of `values` at `offset`.
 * `marks` gives, for each class of mark, the indices of the frames that have it.
 */
function strip(caption, values, { labels, start, room, offset = 0 }, marks = {}, own = "") {
  const lane = element("div", `strip ${own}`);
  const place = (piece, index, length) => {
    piece.style.left = percent((offset + index) / room);
    piece.style.width = percent(length / room);
    lane.append(piece);
  };
  for (const [value, index, length] of runs(values)) {
    const piece = swatch(value, labels);
    const name = labels[value] ?? (value === OPEN ? "open" : "missing");
    piece.title = `${name} for ${counted(length, "frame")} from frame ${start + index}`;
    if (piece.matches(".hued")) piece.append(name);
    place(piece, index, length);
  }
  for (const [kind, indices] of Object.entries(marks)) {
    const marked = new Set(indices);
    if (kind === "end") indices.forEach((index) => place(element("i", kind), index + 1, 0));
    else {
      for (const [isMarked, index, length] of runs(values.map((_, at) => marked.has(at)))) {
        if (isMarked) place(element("i", kind), index, length);
      }
    }
  }
  lane.setAttribute("role", "img");
  lane.setAttribute("aria-label", `${caption}: ${counted(flips(values), "flip")}`);
  return [element("span", `caption ${own}`, caption), lane];
}

/** A bar for each frame's score: up for evidence against the first label, down for it. */
function chart(scores, { room, offset = 0 }) {
  const known = scores.filter((score) => score !== null);
  const [high, low] = [Math.max(0, ...known), Math.min(0, ...known)];
  // One scale for both sides, so that bars can be added up by eye.
  const [up, down] = [Math.max(high, -low / 3) || 1, Math.max(-low, high / 3) || 1];
  const unit = 90 / (up + down);
  const bars = (wanted) =>
    scores.map((score, at) => (wanted(score) ? `M${offset + at + 0.1} 0v${-score * unit}h.8V0z` : ""));
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) made.setAttribute(...pair);
    return made;
  };
  const svg = shape("svg", {
    viewBox: `0 ${-5 - up * unit} ${room} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Scores from ${rounded(low)} to ${rounded(high)}`,
  });
  svg.append(
    shape("path", { class: "for", d: bars((score) => score > 0).join("") }),
    shape("path", { class: "against", d: bars((score) => score < 0).join("") }),
    shape("path", { class: "zero", d: `M0 0H${room}` }),
  );
  const lane = element("div", "chart", svg);
  if (high) lane.append(element("span", "high", `+${rounded(high)}`));
  if (low) lane.append(element("span", "low", `−${rounded(-low)}`));
  return [element("span", "caption", "Score"), lane];
}

const axis = (...texts) => element("div", "axis", ...texts.map((text) => element("span", "", text)));

/** `marks` gives the words for each class of mark. */
function legend(labels, marks) {
  const entries = [
    ...labels.map((name, value) => [swatch(value, labels), name]),
    ...Object.entries(marks).map(([kind, words]) => [element("i", kind), words]),
  ];
  const entry = ([piece, words]) => element("li", "", element("div", "strip own", piece), words);
  return element("ul", "legend", ...entries.map(entry));
}

/** Make the buttons inside `tabs` a choice of one. */
function onChoice(tabs, chosen) {
  for (const button of tabs.children) {
    button.onclick = () => {
      for (const other of tabs.children) other.setAttribute("aria-pressed", other === button);
      chosen(button.value);
    };
  }
}
