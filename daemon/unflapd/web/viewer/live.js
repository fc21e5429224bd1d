// The live page: it asks the daemon for what is on the screen, and for nothing while it is hidden.
"use strict";

const TIMEOUT = 10_000; // milliseconds for an answer
const SPANS = [
  [MINUTE, "1 min"],
  [10 * MINUTE, "10 min"],
  [HOUR, "1 h"],
  [6 * HOUR, "6 h"],
  [DAY, "1 d"],
  [7 * DAY, "7 d"],
  [30 * DAY, "30 d"],
];
const GROUPS = {
  "": "All",
  active: "Active",
  idle: "Idle",
  undecided: "Undecided",
  offline: "Offline",
};
const HISTORY_IS_OFF =
  'History is off, so only about the last hour is kept, in memory. Set history = "30d" to keep more.';
const RANGE_MEMORY = 200; // pictures over which the colour scale is taken, so that it is steady

const live = {
  now: 0, // the daemon's time, which may not be this machine's
  paused: false,
  trouble: null, // the error of the last poll of the overview
  problems: [], // that the daemon reports
  config: {},
  first: "", // the region that a wide screen opens until one is chosen
  showsOlder: false, // in the list of all regions' alerts
  // Of the open region.
  region: null,
  usual: undefined, // the span of its first view
  counts: [], // of its readings, each with its time
  ranges: [], // of its latest pictures
  onsetRange: null,
};

const openName = () => address.get("region") || (wide.matches ? live.first : "");

class Refused extends Error {
  constructor(status, text) {
    super(text.trim());
    this.status = status;
  }
}

async function request(path, options) {
  // Not relative to the address, which `fetch` refuses if it holds a password.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, options);
  if (!response.ok) throw new Refused(response.status, await response.text());
  return response.json();
}

const get = (path, query) =>
  request(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(TIMEOUT) });

function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** Asks for one document again and again. An answer to a question that is no longer open is dropped. */
class Poll {
  /**
   * `query()` gives what to ask, or null. `show(answer, query)` returns the seconds until the next
   * time, or 0 if the answer has raised another question, which is asked even while paused.
   */
  constructor(path, query, show, fail) {
    this.path = path;
    this.query = query;
    this.show = show;
    this.fail = fail;
  }

  /** Ask at once, if the question has changed. */
  follow() {
    if (JSON.stringify(this.query()) !== this.asked) this.run();
  }

  async run() {
    clearTimeout(this.timer);
    this.isWantedAgain = this.isAsking; // one request at a time, and the next right after it
    const query = this.query();
    if (this.isAsking || !query || document.hidden) return;
    this.asked = JSON.stringify(query);
    const region = openName();
    this.isAsking = true;
    const [outcome] = await Promise.allSettled([get(this.path, query)]);
    this.isAsking = false;

    let seconds = 1;
    if (outcome.status === "rejected") this.fail?.(outcome.reason);
    else if (region === openName()) seconds = this.show(outcome.value, query);
    if (this.isWantedAgain || seconds === 0) this.run();
    else this.timer = setTimeout(() => this.runUnlessPaused(), 1000 * seconds);
  }

  runUnlessPaused() {
    if (!live.paused) this.run();
  }
}

function showLink() {
  const { trouble, problems, paused, now } = live;
  let words = "Live";
  let banner = "";
  if (trouble?.status === 401) {
    words = "Signed out";
    banner = "The daemon no longer accepts this token. Reload the page to enter the new one.";
  } else if (trouble) {
    words = "Disconnected";
    banner = "Lost the daemon; trying again.";
    if (now) banner += ` What is shown is from ${dateAndTime(now)}.`;
  } else if (problems.length) {
    words = "In trouble";
    banner = `The daemon is up, but: ${problems.join("; ")}.`;
  } else if (live.config.failure) {
    words = "Not reloaded";
  }
  if (paused) words = "Paused";
  say("link", words);
  say("banner", banner);
  byId("link").classList.toggle("good", words === "Live");
  document.body.classList.toggle("lost", Boolean(trouble));
}

function failingTarget({ name, error, failing_since: since, waiting }) {
  const when = since ? ` since ${dateAndTime(since)}` : "";
  return `${name} has been failing${when} (${error}), with ${counted(waiting, "alert")} waiting`;
}

function showDropped(targets) {
  const refusals = targets
    .filter(({ dropped }) => dropped)
    .map(({ name, dropped }) => `${name} has refused ${counted(dropped, "alert")} for good.`);
  say("dropped", refusals.join(" "));
}

/** Over the last minute or so that the region has been open, or nothing if too few readings came. */
function rate({ now, readings }) {
  live.counts = [...live.counts.filter(([time]) => time > now - MINUTE), [now, readings]];
  const [[then, before]] = live.counts;
  if (now - then < 2 || readings - before < 3) return "";
  const perSecond = (readings - before) / (now - then);
  const rounded = (number) => whole(+number.toPrecision(2));
  if (perSecond >= 0.5) return `${rounded(perSecond)} a second`;
  return `${rounded(perSecond * MINUTE)} a minute`;
}

function regionRow(region) {
  return {
    key: region.name,
    href: regionLink(region.name),
    current: region.name === openName(),
    cells: [
      element(
        "span",
        "name",
        region.title ?? region.name,
        region.muted_until && tag("muted"),
        ...(region.online ? region.troubles : []).map((health) => tag(`input ${health}`, "bad")),
        region.title && element("span", "note", region.name),
      ),
      stateBadge(region),
      element("span", "figure", region.since === null ? "–" : roughly(live.now - region.since)),
    ],
  };
}

/** The tabs of the groups, and the regions in the chosen one. */
function showRegions({ regions, counts, total, topics }) {
  const group = address.get("group");
  const matching = (name) => counts[name] ?? sum(Object.values(counts));
  const tabs = [];
  for (const [name, words] of Object.entries(GROUPS)) {
    const isNeeded = name !== "undecided" || counts.undecided || name === group;
    if (isNeeded) tabs.push([name, words, matching(name)]);
  }
  fillTabs(byId("groups"), tabs, group, (name) => address.set({ group: name }));
  fillList(byId("regions"), regions.map(regionRow));
  let more = "";
  if (!total) more = `No readings yet. Listening on ${topics.join(", ")}`;
  else if (!regions.length) more = "No region matches.";
  else if (regions.length < matching(group)) {
    more = `Showing ${regions.length} of ${whole(matching(group))}. Search to find the others.`;
  }
  say("more", more);
}

function showOverview(overview) {
  const { regions, now, targets, config, active } = overview;
  const hasConnected = !live.now || live.trouble;
  const hasReloaded = config.reloads !== live.config.reloads;
  const hasFirstRegion = !live.first && regions.length > 0;
  const failing = targets.filter(({ error }) => error);
  if (!live.paused) live.now = now;
  if (hasFirstRegion) live.first = regions[0].name;
  live.problems = [...overview.problems, ...failing.map(failingTarget)];
  live.config = config;
  live.trouble = null;

  showRegions(overview);
  document.title = active ? `(${whole(active)}) unflap` : "unflap";
  showLink();
  showDropped(targets);
  showConfig(config);
  if (hasConnected || hasFirstRegion) navigate();
  if (hasReloaded) polls.timeline.run(); // it has the settings
  if (overview.happenings !== live.happenings) polls.recent.run();
  live.happenings = overview.happenings;
  return 1;
}

/** A view that would reach into the future keeps up with the present instead. */
function eventLink(region, pick, span) {
  const view = around(span, AXES.date);
  if (view.end <= live.now) return regionLink(region, { pick, ...view });
  return regionLink(region, { pick, span: Math.max(view.span, 2 * (live.now - span.start)) });
}

function alertRow(alert) {
  const { id, region, title, time, decided, reason } = alert;
  return {
    key: id,
    href: eventLink(region, id, { start: time, end: decided ?? time }),
    current: id === address.get("pick"),
    cells: recentCells(title ?? region, stateBadge(alert), dateAndTime(time), reason),
  };
}

function refusalRow(refusal) {
  const { region, time, topic } = refusal;
  const badge = tag("refused", "bad");
  return {
    key: `${time} ${topic}`,
    href: region ? eventLink(region, `refused@${time}`, { start: time, end: time }) : address.hash,
    cells: recentCells(region ?? topic, badge, dateAndTime(time), refusalText(refusal)),
  };
}

function showRecent({ alerts, refusals }) {
  live.recent = { alerts, refusals };
  const chosen = address.get("list") || "alerts";
  const tabs = [
    ["alerts", "Alerts"],
    ["refusals", "Refused", refusals.length],
  ];
  fillTabs(byId("lists"), tabs, chosen, (list) => address.set({ list }));
  alerts.sort((a, b) => (b.decided ?? b.time) - (a.decided ?? a.time)); // as they were published
  const rows = chosen === "alerts" ? alerts.map(alertRow) : refusals.map(refusalRow);
  fillList(byId("recent"), rows);
  byId("more-recent").hidden = live.showsOlder || rows.length < recentLimit();
  say("quiet", rows.length ? "" : "None so far.");
  return 5;
}

const recentLimit = () => (live.showsOlder ? 500 : 30);

/** On the scale of the region's other pictures, or an empty room would look full of noise. */
function drawSteadily(picture) {
  live.ranges = [...live.ranges.slice(-RANGE_MEMORY), extent([picture?.values ?? null])];
  return drawPicture(picture, extent([live.ranges, live.onsetRange]));
}

function showPicture({ picture, pictured }) {
  const waiting = pictured ? [element("p", "note waiting", "Waiting for a frame")] : [];
  byId("picture").replaceChildren(...(picture ? drawSteadily(picture) : waiting));
}

const pictureOf = (alert) => get("picture", { region: openName(), alert }).catch(() => null);

/** The last onset's picture says how far from the background an event lies. */
async function learnRange({ region, alerts }) {
  const onset = alerts.findLast(({ state, picture }) => picture && state !== "idle");
  const picture = onset && (await pictureOf(onset.id));
  if (picture && region === openName()) live.onsetRange = extent(picture.values);
}

function showName(title) {
  say("name", title ?? openName());
  say("region-id", title ? openName() : "");
}

function inputRow({ name, health, reason, quiet }) {
  const pause = quiet >= MINUTE ? `quiet for ${roughly(quiet)}` : "";
  return element(
    "li",
    "",
    tag(health, health === "live" ? "" : "bad"),
    element("span", "name", name),
    element("span", "note", reason || pause),
  );
}

/** When this changes, the timeline is not left to its own pace. */
const standingOf = ({ state, online, inputs }) =>
  JSON.stringify([state, online, inputs.map(({ health }) => health)]);

function showRegion(region) {
  const before = live.region;
  live.region = region;
  byId("actions").hidden = !region;
  if (!region) {
    for (const id of ["state", "facts", "inputs", "picture", "learnt"]) {
      byId(id).replaceChildren();
    }
    showName(null);
    return 1;
  }
  const { since, state, online, muted_until: muted } = region;
  if (!live.paused) live.now = region.now;
  const pace = rate(region);
  showName(region.title);
  fill(byId("state"), stateBadge(region));
  fill(
    byId("facts"),
    fact(
      online ? "Since" : "Offline since",
      since === null ? "–" : `${dateAndTime(since)} (${roughly(live.now - since)})`,
    ),
    !online && state && fact("Last state", state),
    region.models.length && fact("Model", region.models.join(", ")),
    pace && fact("Readings", pace),
    muted && fact("Muted until", dateAndTime(muted)),
    // It has a line of its own, or the others would move as it counts down.
    region.because && Object.assign(fact("Because", region.because), { className: "because" }),
  );
  fill(byId("inputs"), ...region.inputs.map(inputRow));
  fill(byId("learnt"), ...region.learnt.map((text) => element("li", "", sentence(text))));
  showPicture(region);
  byId("mute").textContent = muted ? "Unmute" : "Mute";
  byId("mute-for").hidden = Boolean(muted);
  byId("relearn").hidden = !region.learns;
  if (before && standingOf(before) !== standingOf(region)) polls.timeline.run();
  return region.pictured ? 0.25 : 1;
}

function showTimeline(doc, asked) {
  byId("region").hidden = !doc;
  say("absent", doc ? "" : `There is no region named “${openName()}”.`);
  if (!doc) return 1;
  say("unkept", doc.kept ? "" : HISTORY_IS_OFF);
  if (live.usual === undefined) {
    live.usual = usualSpan(doc);
    learnRange(doc);
    if (live.usual !== DAY && !address.get("span")) return 0;
  }
  byId("region").classList.remove("loading");
  viewer.show(doc);
  showSettings(doc);
  showSpans();
  if (asked.at !== pickedMoment().at) return 0;
  if (address.get("end")) return 10; // a span of the past hardly changes
  const { start, end } = viewer.view;
  return clamp((end - start) / 10_000, 1, 60);
}

/** So that the readings at the picked event are not thinned. */
function pickedMoment() {
  if (viewer.doc?.region !== openName() || viewer.picked?.moment === undefined) return {};
  return { at: viewer.picked.moment };
}

/** The shortest of the spans that shows the region's last few alerts, or all that is known of it. */
function usualSpan({ alerts, inputs }) {
  const firstReadings = inputs.map(({ t }) => t[0] ?? live.now);
  const since = alerts.at(-4)?.time ?? Math.min(live.now, ...firstReadings);
  return SPANS.find(([span]) => span >= live.now - since || span === DAY)[0];
}

function showSpans() {
  const { start, end } = viewer.view;
  const chosen = SPANS.find(([span]) => Math.abs(span - (end - start)) < 0.01)?.[0];
  fillTabs(byId("spans"), SPANS, chosen, (span) => address.set({ span }));
  byId("now").setAttribute("aria-pressed", !address.get("end"));
}

byId("now").onclick = () => address.set({ end: "" });
byId("more-recent").onclick = () => {
  live.showsOlder = true;
  polls.recent.run();
};
byId("pause").onclick = () => {
  live.paused = !live.paused;
  byId("pause").textContent = live.paused ? "Resume" : "Pause";
  showLink();
  if (!live.paused) runAll();
};

const viewer = new Viewer({
  follows: true,
  bounds: () => ({ start: live.now - 366 * DAY, end: live.now, usual: live.usual ?? DAY }),
  picture: async (alert) => drawSteadily(await pictureOf(alert)),
  actions,
});

/** A daemon that is away has the banner already. */
function complain(error) {
  if (error instanceof Refused && !live.trouble) notice(sentence(error.message), "bad");
}

const overviewQuery = () => ({ search: address.get("search"), group: address.get("group") });
const regionQuery = () => (openName() && live.now ? { region: openName() } : null);

function timelineQuery() {
  if (!regionQuery()) return null;
  const points = clamp(byId("timeline").clientWidth || 900, 300, 1500);
  return { ...regionQuery(), ...viewer.view, ...pickedMoment(), points };
}

function showTrouble(error) {
  live.trouble = error;
  showLink();
}

const polls = {
  overview: new Poll("overview", overviewQuery, showOverview, showTrouble),
  recent: new Poll("recent", () => ({ limit: recentLimit() }), showRecent, complain),
  region: new Poll("region", regionQuery, showRegion),
  timeline: new Poll("timeline", timelineQuery, showTimeline, complain),
};

function runAll() {
  for (const poll of Object.values(polls)) poll.run();
}

function navigate() {
  if (live.recent) showRecent(live.recent);
  if (openName() !== live.opened) {
    live.opened = openName();
    live.usual = undefined;
    live.counts = [];
    live.ranges = [];
    live.onsetRange = null;
    showRegion(null);
    byId("missed-dialog").close(); // or it would mark the region that is now open
    byId("region").classList.add("loading");
  } else if (viewer.doc?.region === openName()) {
    viewer.draw();
    showSpans();
    for (const poll of Object.values(polls)) poll.follow();
    return;
  }
  runAll();
}

addEventListener("hashchange", navigate);
wide.onchange = navigate;
document.addEventListener("visibilitychange", () => {
  if (!live.paused) runAll();
});
polls.overview.run();
