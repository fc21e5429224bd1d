// A region's timeline: a stack of lanes over one axis, each drawn on a canvas of its own.
// It draws the timeline documents of `unflapd.history`, and knows nothing of where they came from.
"use strict";

const GUTTER = 46; // pixels at the left, for the values of a lane's scale
const BAND_HEIGHT = 24;
const LEAST_DRAG = 6; // pixels; anything shorter is a click
const REACH = 14; // pixels within which a click picks an event
const COLOURS = ["well", "line", "text", "soft", "faint", "active", "focus", "bad", "card", "rival"];

/** The index of the last of the ascending `times` that is not after `time`, or -1. */
function indexAt(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

const overlaps = (span, view) => span.end >= view.start && span.start <= view.end;
const spanAt = (spans, time) => spans.find(({ start, end }) => start <= time && time < end);

/** The indices of a series that reach into the view, as [first, last]. */
function visible({ t }, view) {
  return [Math.max(indexAt(t, view.start), 0), Math.min(indexAt(t, view.end) + 1, t.length - 1)];
}

/** The part of a series that is in view, with the points that share a pixel merged into one. */
function thinned(series, view, pixels) {
  const merged = { t: [], low: [], high: [], last: [] };
  const [first, final] = visible(series, view);
  let previous;
  for (let at = first; at <= final; at++) {
    const pixel = Math.floor(((series.t[at] - view.start) / (view.end - view.start)) * pixels);
    const [low, high, last] = [series.low[at], series.high[at], series.last[at]];
    if (pixel === previous) {
      const [lower, higher] = [merged.low.pop(), merged.high.pop()];
      merged.low.push(lower === null ? low : Math.min(lower, low ?? lower));
      merged.high.push(higher === null ? high : Math.max(higher, high ?? higher));
      merged.last[merged.last.length - 1] = last;
    } else for (const key in merged) merged[key].push(series[key][at]);
    previous = pixel;
  }
  return merged;
}

/** One lane's canvas, and what is drawn on it. */
class Painter {
  constructor(canvas, height, view, colours) {
    const width = canvas.parentNode.clientWidth;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.height = `${height}px`;
    Object.assign(this, { width, height, view, colours, pen: canvas.getContext("2d") });
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${colours.font}`;
    this.pen.textBaseline = "middle";
    this.pen.lineJoin = "round";
  }

  x(time) {
    const { start, end } = this.view;
    return GUTTER + ((time - start) / (end - start)) * (this.width - GUTTER);
  }

  /** The left and the width of a span, which is never too thin to see. */
  across({ start, end }) {
    const left = Math.max(this.x(start), GUTTER);
    return [left, Math.max(Math.min(this.x(end), this.width) - left, 1.5)];
  }

  box(colour, left, top, width, height, alpha = 1) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: alpha });
    this.pen.fillRect(left, top, width, height);
    this.pen.globalAlpha = 1;
  }

  text(words, x, y, align, colour = this.colours.soft) {
    Object.assign(this.pen, { fillStyle: colour, textAlign: align });
    this.pen.fillText(words, x, y);
  }

  stroke(path, colour, width = 1, dash = []) {
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: width });
    this.pen.setLineDash(dash);
    this.pen.stroke(path);
  }

  rule(y, colour, dash) {
    this.stroke(new Path2D(`M${GUTTER} ${Math.round(y) + 0.5}H${this.width}`), colour, 1, dash);
  }

  within(left, top, width, height, draw) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(left, top, width, height);
    this.pen.clip();
    draw();
    this.pen.restore();
  }

  ground(ticks, height = this.height) {
    this.box(this.colours.well, GUTTER, 0, this.width, height);
    for (const [time] of ticks) this.box(this.colours.line, Math.round(this.x(time)), 0, 1, height);
  }

  hatch(span, colour, height = this.height) {
    const [left, width] = this.across(span);
    const lines = multiples(7, left - height, left + width).map((x) => `M${x} ${height}L${x + height} 0`);
    this.box(this.colours.card, left, 0, width, height, 0.85);
    this.within(left, 0, width, height, () => this.stroke(new Path2D(lines.join("")), colour));
  }

  gaps(gaps, height = this.height) {
    for (const gap of gaps) {
      if (overlaps(gap, this.view)) this.hatch(gap, this.colours.faint, height);
    }
  }

  /** Idle is a low line and any other label a bar, so that the lane reads without colour. */
  bands(bands, labels, colour) {
    const plain = labels.length === 2 && labels.includes("idle");
    for (const band of bands) {
      if (band.state === null || !overlaps(band, this.view)) continue;
      const [left, width] = this.across(band);
      if (band.state === "idle") {
        this.box(this.colours.faint, left, BAND_HEIGHT - 3, width, 3);
        continue;
      }
      const hue = `oklch(0.8 0.11 ${50 + labels.indexOf(band.state) * 137.5})`;
      this.box(plain ? colour : hue, left, 0, width, BAND_HEIGHT, band.changes ? 0.65 : 1);
      if (!band.changes && this.pen.measureText(band.state).width + 12 < width) {
        this.text(band.state, left + 6, BAND_HEIGHT / 2, "left", plain ? this.colours.card : "#14171c");
      }
    }
  }

  /** A series as a line, and as the area between that line and the height `base`. */
  paths(series, y, base, stepped, until) {
    const { t, low, high, last } = thinned(series, this.view, this.width - GUTTER);
    const [line, area] = [new Path2D(), new Path2D()];
    const x = (time) => clamp(this.x(time), -1e6, 1e6);
    for (let at = 0; at < t.length; at++) {
      if (low[at] === null) continue;
      const left = x(t[at]);
      if (!at || last[at - 1] === null) line.moveTo(left, y(low[at]));
      line.lineTo(left, y(low[at]));
      line.lineTo(left, y(high[at]));
      if (last[at] === null) continue;
      // Unless readings stand, the line slopes to the nearest value of the next point.
      const slopes = !stepped && (low[at + 1] ?? null) !== null;
      const right = Math.max(x(t[at + 1] ?? (stepped ? until : t[at])), left + 0.5);
      const [from, to] = [y(last[at]), y(slopes ? clamp(last[at], low[at + 1], high[at + 1]) : last[at])];
      line.lineTo(left, from);
      line.lineTo(right, to);
      area.moveTo(left, base);
      area.lineTo(left, from);
      area.lineTo(right, to);
      area.lineTo(right, base);
    }
    return { line, area };
  }

  shade({ line, area }, colour, alpha, top = 0, bottom = this.height) {
    this.within(GUTTER, top, this.width, bottom - top, () => {
      Object.assign(this.pen, { fillStyle: colour, globalAlpha: alpha });
      this.pen.fill(area);
      this.pen.globalAlpha = 1;
      this.stroke(line, colour, 1.4);
    });
  }

  /** Values in the gutter, the most important first. One that would touch another is left out. */
  scale(values, y) {
    const taken = [];
    for (const value of values) {
      const at = clamp(y(value), 6, this.height - 6);
      if (taken.some((other) => Math.abs(other - at) < 12)) continue;
      taken.push(at);
      const words = value.toLocaleString("en", {
        notation: Math.abs(value) >= 1e4 ? "compact" : "standard",
        maximumSignificantDigits: 3,
      });
      this.text(words, GUTTER - 6, at, "right");
    }
  }

  /** Under the bands: a triangle for an alert, a ring for a near miss, a cross for a refusal. */
  marks(events) {
    const { text, soft, bad, focus } = this.colours;
    const top = BAND_HEIGHT + 4;
    let drawn = "";
    for (const event of events) {
      const x = Math.round(this.x(event.start));
      if (event.kind === "label" || event.kind === "finding") {
        const [left, width] = this.across(event);
        this.box(event.label ? focus : bad, left, BAND_HEIGHT + 1, Math.max(width, 4), 3);
      }
      if (x < GUTTER || drawn === `${event.kind} ${x}`) continue;
      drawn = `${event.kind} ${x}`;
      if (event.kind === "alert") {
        this.pen.fillStyle = event.alert.state === "idle" ? soft : text;
        this.pen.fill(new Path2D(`M${x} ${top}l4.5 8h-9z`));
      } else if (event.kind === "near") {
        this.stroke(new Path2D(`M${x} ${top + 1}a3.2 3.2 0 1 0 .01 0`), soft, 1.4);
      } else if (event.kind === "refusal") {
        this.stroke(new Path2D(`M${x - 3} ${top + 1}l6 6m0 -6l-6 6`), bad, 1.6);
      } else if (event.kind === "break") {
        this.stroke(new Path2D(`M${x + 0.5} 0V${this.height}`), soft, 1, [2, 2]);
      }
    }
  }
}

/** From an input's values to heights. 10 W would vanish under 2,000 W, so that scale is logarithmic. */
function heights(input, view, height) {
  const [first, last] = visible(input, view);
  const band = input.hysteresis ?? 0;
  let [low, high] = [(input.threshold ?? Infinity) - band, (input.threshold ?? -Infinity) + band];
  for (let at = first; at <= last; at++) {
    low = Math.min(low, input.low[at] ?? low);
    high = Math.max(high, input.high[at] ?? high);
  }
  if (input.kind === "on_off" || !(low <= high)) [low, high] = [0, 1];
  if (low > 0 && low < high / 20) low = 0;
  if (low === high) [low, high] = [low - 1, high + 1];
  const knee = (input.threshold ?? low) - low;
  const logarithmic = knee > 0 && knee < (high - low) / 12;
  const warp = (value) => (logarithmic ? Math.asinh((value - low) / knee) : value - low);
  const y = (value) => height - 2 - (warp(value) / warp(high)) * (height - 6);
  return { y, low, high };
}

function reading(input, value, labels) {
  if (value === null) return "missing";
  if (input.kind === "label") return labels[value];
  if (input.kind === "on_off") return Boolean(value) !== input.invert ? "on" : "off";
  return quantity(value, input.unit);
}

function inputLane(input, doc, trial) {
  const { threshold, unit } = input;
  const tried = Number.parseFloat(trial?.changes[input.source]?.threshold);
  const lane = {
    name: input.name,
    height: BAND_HEIGHT,
    read(time) {
      const at = indexAt(input.t, time);
      if (at < 0) return "";
      const [low, high] = [input.low[at], input.high[at]].map((value) => reading(input, value, doc.labels));
      return low === high ? low : `${low} to ${high}`;
    },
  };
  if (input.kind === "label") {
    const band = (start, at) => ({ start, end: input.t[at + 1] ?? doc.end, state: doc.labels[input.last[at]] ?? null });
    return { ...lane, draw: (paint) => paint.bands(input.t.map(band), doc.labels, paint.colours.rival) };
  }
  const plain = input.kind === "on_off";
  const stepped = input.stepped || doc.axis === "frame";
  if (input.kind === "evidence") lane.note = "evidence";
  else if (plain && input.invert) lane.note = "inverted";
  else if (!plain && threshold !== null) {
    lane.note = `on ${input.invert ? "under" : "above"} ${quantity(threshold, unit)}`;
    if (input.hysteresis) lane.note += ` ± ${input.hysteresis}`;
  }
  if (!plain) lane.height = doc.inputs.length > 2 ? 72 : 120;
  lane.draw = (paint) => {
    const { active, soft, focus, text } = paint.colours;
    const { y, low, high } = heights(input, paint.view, paint.height);
    if (plain) {
      const upright = (value) => y(input.invert ? 1 - value : value);
      return paint.shade(paint.paths(input, upright, y(0), true, doc.end), paint.colours.rival, 0.45);
    }
    const cut = y(threshold ?? high);
    const paths = paint.paths(input, y, cut, stepped, doc.end);
    const [above, below] = [[0, cut], [cut, paint.height]];
    paint.shade(paths, soft, 0.07, ...(input.invert ? above : below));
    paint.shade(paths, active, 0.2, ...(input.invert ? below : above));
    if (input.hysteresis) {
      const top = y(threshold + input.hysteresis);
      paint.box(soft, GUTTER, top, paint.width, y(threshold - input.hysteresis) - top, 0.15);
    }
    if (threshold !== null) paint.rule(cut, text, [4, 3]);
    if (Number.isFinite(tried) && input.kind === "number") paint.rule(y(tried), focus, [4, 3]);
    paint.scale([threshold ?? high, high, low], y);
  };
  return lane;
}

function levelLane(doc, trial) {
  return {
    name: "Level",
    note: `${doc.labels[1]} at 1, ${doc.labels[0]} at 0`,
    height: 56,
    read(time) {
      const { t, last } = doc.level;
      const at = indexAt(t, time);
      if ((last[at] ?? null) === null) return "";
      const share = doc.axis === "frame" || (last[at + 1] ?? null) === null ? 0 : (time - t[at]) / (t[at + 1] - t[at]);
      return (last[at] + (share && share * (last[at + 1] - last[at]))).toFixed(2);
    },
    draw(paint) {
      const y = (value) => paint.height - 2 - value * (paint.height - 5);
      const paths = (series) => paint.paths(series, y, y(0), doc.axis === "frame", doc.end);
      paint.shade(paths(doc.level), paint.colours.level, 0.16);
      if (trial?.level) paint.shade(paths(trial.level), paint.colours.focus, 0);
      paint.scale([1, 0], y);
    },
  };
}

function bandLane(name, bands, labels, colour) {
  return {
    name,
    height: BAND_HEIGHT,
    read(time) {
      const band = spanAt(bands, time);
      return band?.changes ? counted(band.changes, "change") : (band?.state ?? "");
    },
    draw: (paint) => paint.bands(bands, labels, paint.colours[colour]),
  };
}

function publishedLane(doc, events) {
  const lane = bandLane("Published", doc.states, doc.labels, "active");
  const undecided = doc.undecided ?? [];
  return {
    ...lane,
    own: true,
    below: 14,
    read(time) {
      const gap = spanAt(doc.gaps, time)?.reason;
      return gap ?? (spanAt(undecided, time) ? "not yet decided" : lane.read(time));
    },
    draw(paint) {
      lane.draw(paint);
      for (const band of undecided) {
        if (overlaps(band, paint.view)) paint.hatch(band, paint.colours.focus, BAND_HEIGHT);
      }
    },
    finish: (paint) => paint.marks(events),
  };
}

function lanesOf(doc, events, trial) {
  const rival = (name, bands) => bands && bandLane(name, bands, doc.labels, "rival");
  return [
    ...doc.inputs.map((input) => inputLane(input, doc, trial)),
    doc.level && levelLane(doc, trial),
    rival("Frames alone", doc.alone),
    rival("Truth", doc.truth),
    rival("Offline", doc.offline),
    publishedLane(doc, events),
    trial && bandLane("What if", trial.states, doc.labels, "focus"),
  ].filter(Boolean);
}

class Timeline {
  /** `on` has `move(view)`, `pick(event)` and `select(span)`. */
  constructor(root, on) {
    Object.assign(this, { root, on, lanes: [], fingers: new Map(), stack: element("div", "lanes") });
    this.axis = element("canvas");
    this.cursor = element("div", "cursor", element("span"));
    this.highlight = element("div", "highlight");
    this.cursor.hidden = true;
    this.overlay = element("div", "overlay", this.highlight, this.cursor);
    root.style.setProperty("--gutter", `${GUTTER}px`);
    root.append(this.stack, this.axis, this.overlay);
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(root);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
    root.onpointerdown = (event) => this.press(event);
    root.onpointermove = (event) => this.hover(event);
    root.onpointerup = (event) => this.release(event);
    root.onpointerleave = root.onpointercancel = (event) => this.leave(event);
    root.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  show(doc, view, events, marked, trial) {
    Object.assign(this, { doc, view, events, marked, lanes: lanesOf(doc, events, trial) });
    const names = JSON.stringify(this.lanes.map(({ name, note }) => [name, note]));
    if (names !== this.names) this.stack.replaceChildren(...this.lanes.map(laneElement));
    this.names = names;
    this.draw();
  }

  draw() {
    if (!this.doc || !this.root.clientWidth) return;
    const style = getComputedStyle(this.root);
    const colours = { font: style.fontFamily };
    for (const name of [...COLOURS, "level"]) colours[name] = style.getPropertyValue(`--${name}`);
    const count = (this.root.clientWidth - GUTTER) / 80;
    const ticks = axisOf(this.doc).ticks(this.view.start, this.view.end, count);
    this.lanes.forEach((lane, index) => {
      const canvas = this.stack.children[index].lastChild;
      const paint = new Painter(canvas, lane.height + (lane.below ?? 0), this.view, colours);
      paint.ground(ticks, lane.height);
      lane.draw(paint);
      paint.gaps(this.doc.gaps, lane.height);
      lane.finish?.(paint);
    });
    const paint = new Painter(this.axis, 20, this.view, colours);
    for (const [time, words] of ticks) {
      const fits = paint.x(time) + paint.pen.measureText(words).width / 2 < paint.width;
      if (fits) paint.text(words, paint.x(time), 11, "center");
    }
    this.annotate();
  }

  /** The marked span, the cursor, and each lane's value under the cursor or else at the right. */
  annotate() {
    const { start, end } = this.view;
    const share = (time) => clamp((time - start) / (end - start), 0, 1);
    const marked = this.dragged ?? this.marked;
    this.highlight.hidden = !marked || !overlaps(marked, this.view);
    if (marked) {
      this.highlight.style.left = percent(share(marked.start));
      this.highlight.style.width = percent(share(marked.end) - share(marked.start));
    }
    const pointing = this.pointer !== undefined;
    const time = pointing ? this.timeAt(this.pointer) : Math.min(end, this.doc.end) - 1e-3;
    this.cursor.hidden = !pointing;
    this.cursor.style.left = percent(share(time));
    this.cursor.style.setProperty("--shift", percent(-share(time)));
    this.cursor.firstChild.textContent = axisOf(this.doc).at(time);
    this.lanes.forEach((lane, index) => {
      this.stack.children[index].querySelector(".value").textContent = lane.read(time);
    });
  }

  timeAt(clientX) {
    const { left, width } = this.overlay.getBoundingClientRect();
    return this.view.start + clamp((clientX - left) / width, 0, 1) * (this.view.end - this.view.start);
  }

  press(event) {
    if (event.button) return;
    this.pressed = { x: event.clientX, time: this.timeAt(event.clientX) };
    this.root.setPointerCapture(event.pointerId);
    if (event.pointerType === "touch") this.fingers.set(event.pointerId, { ...this.pressed });
  }

  /** One finger moves the view and two zoom it, so that each stays on the time that it touched. */
  swipe(finger, clientX) {
    if (this.pressed && Math.abs(clientX - finger.x) < LEAST_DRAG) return;
    this.pressed = undefined;
    finger.x = clientX;
    const { left, width } = this.overlay.getBoundingClientRect();
    const [one, other] = this.fingers.values();
    const span = other ? Math.abs((width * (other.time - one.time)) / (other.x - one.x || 1)) : this.view.end - this.view.start;
    const start = one.time - ((one.x - left) / width) * span;
    this.on.move({ start, end: start + span });
  }

  hover({ clientX, pointerId }) {
    if (!this.doc) return;
    if (this.fingers.has(pointerId)) return this.swipe(this.fingers.get(pointerId), clientX);
    this.pointer = clientX;
    if (this.pressed && (this.dragged || Math.abs(clientX - this.pressed.x) >= LEAST_DRAG)) {
      const times = [this.pressed.time, this.timeAt(clientX)];
      this.dragged = { start: Math.min(...times), end: Math.max(...times) };
    }
    this.annotate();
  }

  release({ clientX }) {
    const { pressed, dragged } = this;
    this.pressed = this.dragged = undefined;
    if (dragged) this.on.select(dragged);
    else if (pressed) this.on.pick(this.nearest(clientX));
  }

  leave({ pointerId }) {
    this.fingers.delete(pointerId);
    this.pointer = this.pressed = this.dragged = undefined;
    if (this.doc) this.annotate();
  }

  /** The event that begins near a click, or else the one that lasts through it. */
  nearest(clientX) {
    const time = this.timeAt(clientX);
    const reach = (REACH / this.overlay.clientWidth) * (this.view.end - this.view.start);
    const distance = (event) => Math.abs(event.start - time);
    const events = this.events.filter((event) => event.kind !== "break");
    const close = events.filter((event) => distance(event) <= reach);
    close.sort((a, b) => distance(a) - distance(b));
    return close[0] ?? events.findLast((event) => event.start <= time && time <= (event.until ?? event.end));
  }

  /** A plain turn of the wheel scrolls the page. A pinch arrives as a turn with Ctrl held. */
  wheel(event) {
    const { start, end } = this.view;
    if (event.ctrlKey || event.metaKey) {
      const [pivot, factor] = [this.timeAt(event.clientX), Math.exp(clamp(event.deltaY, -50, 50) / 120)];
      this.on.move({ start: pivot - (pivot - start) * factor, end: pivot + (end - pivot) * factor });
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      const shift = (event.deltaX / this.overlay.clientWidth) * (end - start);
      this.on.move({ start: start + shift, end: end + shift });
    } else return;
    event.preventDefault();
  }
}

function laneElement({ name, note, own }) {
  const caption = element(
    "div",
    "caption",
    element("span", "name", name),
    note && element("span", "note", note),
    element("span", "value"),
  );
  const canvas = element("canvas");
  canvas.setAttribute("aria-hidden", true); // the caption and the list of events say the same
  return element("div", own ? "lane own" : "lane", caption, canvas);
}
