// Drawing along a timeline, on a canvas. A view is the span that is shown, {start, end}.
// A series has the arrays `t`, `low`, `high` and `last`: each point sums up the readings until the next.
"use strict";

const GUTTER = 46; // pixels at the left, for the values of a lane's scale
const BAND_HEIGHT = 24;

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
    const lines = multiples(7, left - height, left + width).map(
      (x) => `M${x} ${height}L${x + height} 0`,
    );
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
        this.text(
          band.state,
          left + 6,
          BAND_HEIGHT / 2,
          "left",
          plain ? this.colours.card : "#14171c",
        );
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
      const [from, to] = [
        y(last[at]),
        y(slopes ? clamp(last[at], low[at + 1], high[at + 1]) : last[at]),
      ];
      line.lineTo(left, from);
      line.lineTo(right, to);
      area.moveTo(left, base);
      area.lineTo(left, from);
      area.lineTo(right, to);
      area.lineTo(right, base);
    }
    return { line, area };
  }

  /** For triggers, which count only for a moment. */
  spikes(series, y, base) {
    const { t, low, high } = thinned(series, this.view, this.width - GUTTER);
    const spike = (time, at) =>
      low[at] === null ? "" : `M${this.x(time)} ${y(low[at])}V${base}V${y(high[at])}`;
    return { line: new Path2D(t.map(spike).join("")), area: new Path2D() };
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
