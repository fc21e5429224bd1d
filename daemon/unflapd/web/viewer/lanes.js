// What a timeline document of `unflapd.web.timeline` looks like, lane by lane. A lane has a name and a
// height, `draw(painter)`, and `read(time)` for its value in words.
"use strict";

const MANY_INPUTS = 6; // would push the published state off the screen

/** From inputs' values to heights. 10 W would vanish under 2,000 W, so that scale is logarithmic. */
function heights(inputs, view, height) {
  const [input] = inputs;
  const band = input.hysteresis ?? 0;
  let low = (input.threshold ?? Infinity) - band;
  let high = (input.threshold ?? -Infinity) + band;
  for (const series of inputs) {
    const [first, last] = visible(series, view);
    for (let at = first; at <= last; at++) {
      low = Math.min(low, series.low[at] ?? low);
      high = Math.max(high, series.high[at] ?? high);
    }
  }
  const hasValues = low <= high;
  if (!hasValues) {
    low = 0;
    high = 1;
  }
  if (low > 0 && low < high / 20) low = 0;
  if (low === high) {
    low -= 1;
    high += 1;
  }
  const knee = (input.threshold ?? low) - low;
  const logarithmic = knee > 0 && knee < (high - low) / 12;
  const warp = (value) => (logarithmic ? Math.asinh((value - low) / knee) : value - low);
  const y = (value) => height - 2 - (warp(value) / warp(high)) * (height - 6);
  return { y, low, high };
}

const isBit = (value) => value === 0 || value === 1 || value === null;

/** Many devices write on and off as 1 and 0. */
function isOnOff({ kind, threshold, low, high }) {
  return (
    kind === "on_off" ||
    (kind === "number" && threshold === 0.5 && low.every(isBit) && high.every(isBit))
  );
}

function reading(input, value, labels) {
  if (value === null) return "missing";
  if (input.kind === "label") return labels[value];
  if (input.kind === "on_off") return value ? "on" : "off";
  return quantity(value, input.unit);
}

/** A point that sums up several readings never reads as if it were one. */
function readingAt(input, at, labels) {
  const low = reading(input, input.low[at], labels);
  const high = reading(input, input.high[at], labels);
  if (low === high) return low;
  const among = `in ${counted(input.count[at], "reading")}`;
  if (input.kind === "label") return `several labels ${among}`;
  return input.kind === "on_off" ? `on and off ${among}` : `${low} to ${high} ${among}`;
}

function isThinned(series, view) {
  const [first, last] = visible(series, view);
  return Boolean(series.count?.slice(first, last + 1).some((count) => count > 1));
}

function inputLane(input, doc, trial) {
  const isSwitch = isOnOff(input);
  const asRead = isSwitch ? { ...input, kind: "on_off" } : input;
  const lane = {
    name: input.name,
    series: input,
    height: BAND_HEIGHT,
    finish: (paint) => paint.gaps(input.gaps, paint.height),
    read(time) {
      const at = indexAt(input.t, time);
      if (at < 0) return "";
      const value = readingAt(asRead, at, doc.labels);
      const gap = spanAt(input.gaps, time) ?? spanAt(doc.gaps, time);
      return gap && gap.reason !== value ? `${gap.reason} (last: ${value})` : value;
    },
  };
  if (input.kind === "label") {
    lane.draw = (paint) => drawLabels(paint, input, doc);
    return lane;
  }
  lane.note = [input.role, thresholdNote(input, isSwitch)].filter(Boolean).join(", ");
  if (isSwitch) {
    lane.draw = (paint) => drawSwitch(paint, input, doc);
  } else {
    lane.height = clamp(200 / doc.inputs.length, 48, 120);
    lane.draw = (paint) => drawNumbers(paint, input, doc, trial);
  }
  return lane;
}

function thresholdNote({ kind, invert, threshold, unit, hysteresis }, isSwitch) {
  if (kind === "evidence") return "evidence";
  if (isSwitch) return invert ? "counts when off" : "";
  if (threshold === null) return "";
  const note = `on ${invert ? "under" : "above"} ${quantity(threshold, unit)}`;
  return hysteresis ? `${note} ± ${hysteresis}` : note;
}

/** `y` gives a value's height, and the area is filled towards the height `base`. */
function readingPaths(paint, input, doc, y, base) {
  const isTrigger = doc.timed && !input.stepped;
  if (isTrigger) return paint.spikes(input, y, base);
  const stepped = input.stepped || doc.axis === "frame" || isOnOff(input);
  return paint.paths(input, y, base, stepped, doc.end);
}

function drawLabels(paint, input, doc) {
  const bands = input.t.map((start, at) => ({
    start,
    end: input.t[at + 1] ?? doc.end,
    state: doc.labels[input.last[at]] ?? null,
    changes: input.low[at] !== input.high[at],
  }));
  paint.bands(bands, doc.labels, paint.colours.comparison);
}

function drawSwitch(paint, input, doc) {
  const bottom = paint.height - 2;
  const y = (value) => (Boolean(value) === input.invert ? bottom : 3);
  paint.shade(readingPaths(paint, input, doc, y, bottom), paint.colours.comparison, 0.45);
}

function drawNumbers(paint, input, doc, trial) {
  const { active, soft, focus, text } = paint.colours;
  const { threshold, hysteresis } = input;
  // Without a threshold, it is the greatest of several that counts, so they share a scale.
  const isAlike = ({ source, kind }) => source === input.source && kind === input.kind;
  const onOneScale = threshold === null ? doc.inputs.filter(isAlike) : [input];
  const { y, low, high } = heights(onOneScale, paint.view, paint.height);
  const cut = y(threshold ?? high);
  const paths = readingPaths(paint, input, doc, y, y(threshold ?? low));
  const above = [0, cut];
  const below = [cut, paint.height];
  paint.shade(paths, soft, 0.07, ...(input.invert ? above : below));
  paint.shade(paths, active, 0.2, ...(input.invert ? below : above));
  if (hysteresis) {
    const top = y(threshold + hysteresis);
    paint.box(soft, GUTTER, top, paint.width, y(threshold - hysteresis) - top, 0.15);
  }
  if (threshold !== null) paint.rule(cut, text, [4, 3]);
  const tried = Number.parseFloat(trial?.changes[input.source]?.threshold);
  if (Number.isFinite(tried) && input.kind === "number") paint.rule(y(tried), focus, [4, 3]);
  paint.scale([threshold ?? high, high, low], y);
}

function levelLane(doc, trial) {
  return {
    name: "Level",
    note: `${doc.labels[1]} at 1, ${doc.labels[0]} at 0`,
    height: 56,
    series: doc.level,
    read(time) {
      const { t, low, high, last } = doc.level;
      const at = indexAt(t, time);
      if ((last[at] ?? null) === null) return "";
      if (low[at] < high[at]) return `${low[at].toFixed(2)} to ${high[at].toFixed(2)}`;
      const next = doc.axis === "frame" ? null : firstOf(doc.level, at + 1);
      if (next === null) return last[at].toFixed(2);
      const share = (time - t[at]) / (t[at + 1] - t[at]);
      return (last[at] + share * (next - last[at])).toFixed(2);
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
  const lane = bandLane(doc.states_name ?? "Published", doc.states, doc.labels, "active");
  const undecided = doc.undecided ?? [];
  return {
    ...lane,
    isPublished: true,
    below: 14,
    read(time) {
      const gap = spanAt(doc.gaps, time);
      if (gap) return gap.reason;
      return spanAt(undecided, time) ? "not yet decided" : lane.read(time);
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
  const comparison = ({ name, bands }) => bandLane(name, bands, doc.labels, "comparison");
  const byName = (a, b) => a.name.localeCompare(b.name, [], { numeric: true });
  const inputs = doc.inputs.map((input) => inputLane(input, doc, trial)).sort(byName);
  const outcomes = [
    doc.level && levelLane(doc, trial),
    ...(doc.comparisons ?? []).map(comparison),
    publishedLane(doc, events),
    trial && bandLane("What if", trial.states, doc.labels, "focus"),
  ].filter(Boolean);
  return inputs.length > MANY_INPUTS ? [...outcomes, ...inputs] : [...inputs, ...outcomes];
}
