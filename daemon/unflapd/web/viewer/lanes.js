// What a timeline document of `unflapd.web.timeline` looks like, lane by lane. A lane has a name and a
// height, `draw(painter)`, and `read(time)` for its value in words.
"use strict";

const MANY_INPUTS = 6; // would push the published state off the screen

/** From inputs' values to heights. 10 W would vanish under 2,000 W, so that scale is logarithmic. */
function heights(inputs, view, height) {
  const [input] = inputs;
  const band = input.hysteresis ?? 0;
  let [low, high] = [(input.threshold ?? Infinity) - band, (input.threshold ?? -Infinity) + band];
  for (const each of inputs) {
    const [first, last] = visible(each, view);
    for (let at = first; at <= last; at++) {
      low = Math.min(low, each.low[at] ?? low);
      high = Math.max(high, each.high[at] ?? high);
    }
  }
  if (!(low <= high)) [low, high] = [0, 1];
  if (low > 0 && low < high / 20) low = 0;
  if (low === high) [low, high] = [low - 1, high + 1];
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
  const [low, high] = [input.low[at], input.high[at]].map((value) => reading(input, value, labels));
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
  const plain = isOnOff(input);
  const spoken = plain ? { ...input, kind: "on_off" } : input;
  const { threshold, unit } = input;
  const tried = Number.parseFloat(trial?.changes[input.source]?.threshold);
  const lane = {
    name: input.name,
    series: input,
    height: BAND_HEIGHT,
    finish: (paint) => paint.gaps(input.gaps, paint.height),
    read(time) {
      const at = indexAt(input.t, time);
      if (at < 0) return "";
      const value = readingAt(spoken, at, doc.labels);
      const gap = spanAt(input.gaps, time) ?? spanAt(doc.gaps, time);
      return gap && gap.reason !== value ? `${gap.reason} (last: ${value})` : value;
    },
  };
  if (input.kind === "label") {
    const band = (start, at) => ({
      start,
      end: input.t[at + 1] ?? doc.end,
      state: doc.labels[input.last[at]] ?? null,
      changes: input.low[at] !== input.high[at],
    });
    return {
      ...lane,
      draw: (paint) => paint.bands(input.t.map(band), doc.labels, paint.colours.rival),
    };
  }
  const stepped = plain || input.stepped || doc.axis === "frame";
  const trace = (paint, y, base) =>
    doc.timed && !input.stepped
      ? paint.spikes(input, y, base)
      : paint.paths(input, y, base, stepped, doc.end);
  const alike = doc.inputs.filter(
    ({ source, kind }) => source === input.source && kind === input.kind,
  );
  if (input.kind === "evidence") lane.note = "evidence";
  else if (plain && input.invert) lane.note = "counts when off";
  else if (!plain && threshold !== null) {
    lane.note = `on ${input.invert ? "under" : "above"} ${quantity(threshold, unit)}`;
    if (input.hysteresis) lane.note += ` ± ${input.hysteresis}`;
  }
  if (input.role) lane.note = [input.role, lane.note].filter(Boolean).join(", ");
  if (!plain) lane.height = clamp(200 / doc.inputs.length, 48, 120);
  lane.draw = (paint) => {
    const { active, soft, focus, text } = paint.colours;
    if (plain) {
      const y = (value) => (Boolean(value) === input.invert ? paint.height - 2 : 3);
      return paint.shade(trace(paint, y, paint.height - 2), paint.colours.rival, 0.45);
    }
    // Without a threshold, it is the greatest of several that counts, so they share a scale.
    const { y, low, high } = heights(
      threshold === null ? alike : [input],
      paint.view,
      paint.height,
    );
    const cut = y(threshold ?? high);
    const paths = trace(paint, y, threshold === null ? y(low) : cut);
    const [above, below] = [
      [0, cut],
      [cut, paint.height],
    ];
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
  const rival = ({ name, bands }) => bandLane(name, bands, doc.labels, "rival");
  const byName = (a, b) => a.name.localeCompare(b.name, [], { numeric: true });
  const inputs = doc.inputs.map((input) => inputLane(input, doc, trial)).sort(byName);
  const outcomes = [
    doc.level && levelLane(doc, trial),
    ...(doc.rivals ?? []).map(rival),
    publishedLane(doc, events),
    trial && bandLane("What if", trial.states, doc.labels, "focus"),
  ].filter(Boolean);
  return inputs.length > MANY_INPUTS ? [...outcomes, ...inputs] : [...inputs, ...outcomes];
}
