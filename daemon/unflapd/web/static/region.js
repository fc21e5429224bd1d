// The open region: its frame, its recent past, and the moment of its last alert.
"use strict";

const MARKS = {
  open: "open: not yet decided",
  forced: "forced by the lag",
  missing: "missing",
  end: "end of a sequence",
};
const LEAST_ROOM = 32; // frames
const RANGE_MEMORY = 100; // pictures over which the colour scale is taken, so that it is steady

const clockTime = (time) => new Date(1000 * time).toLocaleTimeString([], { hourCycle: "h23" });
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function duration(seconds) {
  for (const [size, unit] of [[86400, "d"], [3600, "h"], [60, "min"]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.max(Math.floor(seconds), 0)} s`;
}

function frameRate(rate) {
  if (rate === null) return "–";
  const [size, unit] = rate >= 0.1 ? [1, "s"] : rate >= 1 / 600 ? [60, "min"] : [3600, "h"];
  return `${(rate * size).toFixed(rate * size < 9.95 ? 1 : 0)}/${unit}`;
}

function stateBadge({ state, online = true }) {
  if (!online) return element("span", "state offline", "offline");
  if (state === null) return element("span", "state undecided", "undecided");
  return element("span", state === "idle" ? "state" : "state on", state);
}

function timeline(stretch, labels) {
  const count = stretch.scores.length;
  const room = Math.max(count, LEAST_ROOM);
  const frame = { labels, start: stretch.start, room, offset: room - count };
  const marks = { forced: stretch.forced, end: stretch.ends };
  return element(
    "div",
    "timeline",
    ...chart(stretch.scores, frame),
    ...strip("Frames alone", stretch.alone, frame),
    ...strip("Stabilized", stretch.decided, frame, marks, "own"),
    axis(
      count < room ? "" : clockTime(stretch.times[0]),
      `frame ${whole(frame.start + count - 1)} · ${clockTime(stretch.times.at(-1))}`,
    ),
  );
}

/** Why the state is what it is, in a sentence or two. */
function verdict({ recent, model, online, state }) {
  if (!online) return state ? `Offline. It was last ${state}.` : "Offline.";
  if (!recent) return "No frame has come since the daemon started.";
  if (recent.alone.at(-1) === MISSING) {
    return "The latest frame is no evidence: it is missing, or the scorer is still learning.";
  }
  const [alone, kept] = [flips(recent.alone), flips(recent.decided)];
  const frames = counted(recent.alone.length, "frame");
  if (!alone) return `No flips in the last ${frames}, even alone.`;
  const counts = `In the last ${frames}: ${counted(alone, "flip")} alone, ${kept} stabilized.`;
  return `${counts} ${heldBack(recent, model)}`;
}

/** Why the latest frames that disagreed with the decision changed nothing. */
function heldBack({ alone, decided, scores }, { price }) {
  const overruled = alone.map((label, at) => label >= 0 && decided[at] >= 0 && label !== decided[at]);
  const latest = runs(overruled).findLast(([wasOverruled]) => wasOverruled);
  if (!latest || price === null) return "";
  const [, start, length] = latest;
  const total = Math.abs(sum(scores.slice(start, start + length)));
  return (
    `The latest blip scored ${rounded(total)} in ${counted(length, "frame")}; ` +
    `a change there and back costs ${rounded(2 * price)}.`
  );
}

function explanation({ alert, model, now }) {
  const at = alert.onset - alert.start;
  const waited = alert.scores.length - 1 - at;
  const when = waited ? `${counted(waited, "frame")} later` : "at once";
  const picture = `Frame ${whole(alert.onset + waited)}, shown here, decided it.`;
  if (at < 0) return `It changed at frame ${whole(alert.onset)}, decided ${when}. ${picture}`;
  const time = alert.times[at];
  const what = `It turned ${model.labels[alert.decided[at]]} at ${clockTime(time)}`;
  let how = `decided ${when}`;
  if (alert.forced.includes(at)) how = `forced by the lag ${when}`;
  else if (alert.ends.includes(at + waited)) how += " as its sequence ended";
  else if (model.price !== null) {
    const [total, trip] = [sum(alert.scores.slice(at)), 2 * model.price];
    how += `: its scores added up to ${rounded(total)}`;
    if (total >= trip) how += `, past the ${rounded(trip)} that a change there and back costs`;
  }
  return `${what} (${duration(now - time)} ago), ${how}. ${picture}`;
}

let ranges = { name: null, seen: [] };

function steadyRange(region) {
  if (ranges.name !== region.name) ranges = { name: region.name, seen: [] };
  const pictures = [region.recent?.picture, ...region.zones.map((zone) => zone.picture)];
  ranges.seen = [...ranges.seen.slice(-RANGE_MEMORY), extent(pictures.filter(Array.isArray))];
  // With the alert's picture in it, an empty room looks empty rather than full of noise.
  return extent([...ranges.seen, region.alert?.picture ?? null]) ?? [0, 1];
}

function showRegion(region) {
  const { model, recent, alert } = region;
  const range = steadyRange(region);
  byId("name").textContent = region.name;
  byId("state").replaceChildren(stateBadge(region));
  byId("verdict").textContent = verdict(region);
  const since = `${clockTime(region.since)} (${duration(region.now - region.since)})`;
  byId("facts").replaceChildren(
    fact("Since", region.state ? since : "–"),
    fact("Frame rate", frameRate(region.rate)),
    fact("Flips suppressed", whole(region.suppressed)),
    fact("Open frames", `${recent?.decided.filter((label) => label === OPEN).length ?? "–"}`),
    fact("Scorer", model.kind),
    fact("Penalty and lag", `${rounded(model.penalty)} · ${counted(model.lag, "frame")}`),
  );
  byId("picture").replaceChildren(...drawFrame(region, recent ?? { picture: null }, range, true));
  byId("recent").replaceChildren(...(recent ? [timeline(recent, model.labels)] : []));
  byId("legend").replaceChildren(legend(model.labels, MARKS));
  if (alert) {
    byId("why").textContent = explanation(region);
    byId("alert-picture").replaceChildren(...drawFrame(region, alert, range, false));
    byId("moment").replaceChildren(timeline(alert, model.labels));
  }
}
