// Drawing along a timeline, on a canvas. A view is the span that is shown, {start, end}.
// A series has the arrays `t`, `low`, `high` and `last`. One that has been thinned also has `first` and
// `count`: a point with a count above 1 sums up that many readings, from its time to the next point's.
"use strict";

const GUTTER = 46; // pixels at the left, for the values of a lane's scale
const BAND_HEIGHT = 24;
const LEAST_SPREAD = 3; // pixels; a narrower summary looks like a line anyway

/** The index of the last of the ascending `times` that is not after `time`, or -1. */
function indexAt(times, time) {
  let low = 0;
  let high = times.length;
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

const isSummary = (series, at) => series.count?.[at] > 1;
const firstOf = (series, at) => (series.first ?? series.last)[at] ?? null;

/** The points of a series that are in view, with those that share a pixel merged into one. */
function pointsInView(series, view, pixels) {
  const points = [];
  const [start, final] = visible(series, view);
  for (let at = start; at <= final; at++) {
    const t = series.t[at];
    const low = series.low[at];
    const high = series.high[at];
    const pixel = Math.floor(((t - view.start) / (view.end - view.start)) * pixels);
    let point = points.at(-1);
    if (point?.pixel !== pixel) {
      point = { pixel, t, first: firstOf(series, at), low, high };
      points.push(point);
    }
    if (low !== null) {
      point.low = Math.min(point.low ?? low, low);
      point.high = Math.max(point.high ?? high, high);
    }
    point.last = series.last[at];
    point.summedUntil = isSummary(series, at) ? series.t[at + 1] : undefined;
  }
  return points;
}

const emptyPaths = () => ({ line: new Path2D(), area: new Path2D(), spread: new Path2D() });

/** One lane's canvas, and what is drawn on it. */
class Painter {
  constructor(canvas, height, view, colours) {
    const width = canvas.parentNode.clientWidth;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.height = `${height}px`;
    this.width = width;
    this.height = height;
    this.view = view;
    this.colours = colours;
    this.pen = canvas.getContext("2d");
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
    this.pen.fillStyle = colour;
    this.pen.globalAlpha = alpha;
    this.pen.fillRect(left, top, width, height);
    this.pen.globalAlpha = 1;
  }

  text(words, x, y, align, colour = this.colours.soft) {
    this.pen.fillStyle = colour;
    this.pen.textAlign = align;
    this.pen.fillText(words, x, y);
  }

  stroke(path, colour, width = 1, dash = []) {
    this.pen.strokeStyle = colour;
    this.pen.lineWidth = width;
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
        const ink = plain ? this.colours.card : "#14171c";
        this.text(band.state, left + 6, BAND_HEIGHT / 2, "left", ink);
      }
    }
  }

  /** The pixels over which a point sums up readings, if they are enough to show. */
  spreadOf({ t, summedUntil = t }) {
    const width = this.x(summedUntil) - this.x(t);
    return width >= LEAST_SPREAD ? width : 0;
  }

  /**
   * A series as a line, and as the area between that line and the height `base`.
   * Where only the range of its readings is known, it is a box in `spread` instead.
   */
  paths(series, y, base, stepped, until) {
    const points = pointsInView(series, this.view, this.width - GUTTER);
    const { line, area, spread } = emptyPaths();
    const x = (time) => clamp(this.x(time), -1e6, 1e6);
    points.forEach((point, at) => {
      const { t, first, low, high, last } = point;
      if (low === null) return;
      const next = points[at + 1];
      const left = x(t);
      const finalTime = stepped ? until : t;
      const right = Math.max(x(next?.t ?? finalTime), left + 0.5);
      if (!at || points[at - 1].last === null) line.moveTo(left, y(first ?? low));
      line.lineTo(left, y(first ?? low));
      if (low < high && this.spreadOf(point)) {
        spread.rect(left, y(high), right - left, y(low) - y(high));
        // Only what all of them reached is shaded.
        const least = clamp(base, Math.min(y(low), y(high)), Math.max(y(low), y(high)));
        area.rect(left, least, right - left, base - least);
        line.moveTo(right, y(last ?? low));
        return;
      }
      line.lineTo(left, y(low));
      line.lineTo(left, y(high));
      if (last === null) return;
      // Unless readings stand, the line slopes to the next one.
      const from = y(last);
      const to = stepped ? from : y(next?.first ?? last);
      line.lineTo(left, from);
      line.lineTo(right, to);
      area.moveTo(left, base);
      area.lineTo(left, from);
      area.lineTo(right, to);
      area.lineTo(right, base);
    });
    return { line, area, spread };
  }

  /** For triggers, which count only for a moment. */
  spikes(series, y, base) {
    const { line, area, spread } = emptyPaths();
    for (const point of pointsInView(series, this.view, this.width - GUTTER)) {
      if (point.low === null) continue;
      const heights = [y(point.low), y(point.high), base];
      const top = Math.min(...heights);
      const bottom = Math.max(...heights);
      const width = this.spreadOf(point);
      if (width) spread.rect(this.x(point.t), top, width, bottom - top);
      else line.addPath(new Path2D(`M${this.x(point.t)} ${top}V${bottom}`));
    }
    return { line, area, spread };
  }

  shade({ line, area, spread }, colour, alpha, top = 0, bottom = this.height) {
    this.within(GUTTER, top, this.width, bottom - top, () => {
      this.pen.fillStyle = colour;
      this.pen.globalAlpha = alpha;
      this.pen.fill(area);
      this.pen.globalAlpha = 0.08;
      this.pen.fill(spread);
      this.pen.globalAlpha = 1;
      this.stroke(spread, colour, 1, [2, 2]);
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
      const fits = this.pen.measureText(words).width <= GUTTER - 6;
      this.text(fits ? words : value.toExponential(1), GUTTER - 6, at, "right");
    }
  }

  /** Under the bands: a triangle for an alert, a ring for a near miss, a cross for a refusal. */
  marks(events) {
    const { text, soft, bad, focus } = this.colours;
    const top = BAND_HEIGHT + 4;
    let drawn = "";
    for (const event of events) {
      const x = Math.round(this.x(event.start));
      if (event.kind === "correction" || event.kind === "finding") {
        const [left, width] = this.across(event);
        this.box(event.isFault ? bad : focus, left, BAND_HEIGHT + 1, Math.max(width, 4), 3);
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
