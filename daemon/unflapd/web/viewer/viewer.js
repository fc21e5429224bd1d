// One region's timeline, the list of its events, and why the picked one happened.
// The live page and the replay report each give it a `source`:
//   bounds()        the span that there is, and `usual`, the length of the first view
//   picture(id)     a promise of an alert's picture, as elements
//   actions(event)  buttons for an event or a selected span
//   follows         whether new events keep coming, so that the newest are listed first
"use strict";

const LISTED = 100; // rows, before "Show more"
const KINDS = [
  ["alert", "Alerts"],
  ["near", "Near misses"],
  ["other", "Other"],
];

/**
 * Everything on a timeline that can be picked, oldest first. An event has a `kind`, a `title`, a
 * `start`, an `end`, a `text`, and a `key` for the address. Lanes are read at its `moment`.
 */
function eventsOf(doc, findings = []) {
  const events = [];
  const add = (kind, title, { start, end }, text, more) =>
    events.push({ kind, title, start, end, text, key: `${title}@${start}`, ...more });
  const instant = (time) => ({ start: time, end: time });
  const addGap = ({ reason, start, end, since = start, cause, open }, input = "") => {
    let text = cause || `no evidence for ${axisOf(doc).length(end - since)}`;
    if (input) text = `${input}: ${text}`;
    const key = `${reason} ${input}@${Math.round(10 * since)}`;
    add("gap", reason, { start: since, end }, text, { key, open });
  };

  doc.alerts.forEach((alert, index) => {
    const span = { start: alert.time, end: Math.max(alert.decided ?? 0, alert.time) };
    const nextTime = doc.alerts[index + 1]?.time ?? doc.end;
    const until = alert.state === "idle" ? span.end : nextTime;
    add("alert", alert.state, span, alert.reason, { key: alert.id, alert, until, moment: span.end });
  });
  for (const miss of doc.near_misses) {
    // At its very end, the reading that turned it back has come.
    const moment = Math.max(miss.end - 1e-3, miss.start);
    add("near", "near miss", miss, miss.reason, { moment });
  }
  for (const refusal of doc.refusals) {
    add("refusal", "refused", instant(refusal.time), refusalText(refusal));
  }
  for (const gap of doc.gaps) addGap(gap);
  for (const input of doc.inputs) {
    for (const gap of input.gaps) addGap(gap, input.name);
  }
  for (const { reason, time } of doc.restarts) {
    add("break", reason, instant(time), `unflap ${reason}`);
  }
  for (const time of doc.ends ?? []) add("break", "end", instant(time), "a sequence ends");
  for (const correction of doc.marks) {
    const text = `you said that this should have been ${correction.state}`;
    const key = `label ${correction.id}`; // as bookmarks have it
    add("correction", `marked ${correction.kind}`, correction, text, { key, correction });
  }
  for (const finding of findings) {
    add("finding", finding.kind, finding, finding.reason, { isFault: finding.kind !== "mended" });
  }
  return events.sort((a, b) => a.start - b.start);
}

function refusalText({ topic, reason, count }) {
  const messages = count > 1 ? `${whole(count)} messages` : "a message";
  return `${messages} on ${topic}: ${reason}`;
}

function eventBadge({ kind, title, alert, isFault }) {
  if (alert) return stateBadge(alert);
  return tag(title, isFault || kind === "refusal" || kind === "gap" ? "bad" : "");
}

/** A view with room on both sides of a span, as changes to the address. */
function around({ start, end }, axis) {
  const span = Math.max(3 * (end - start), axis === AXES.frame ? 60 : MINUTE);
  return { span: +span.toFixed(3), end: +((start + end + span) / 2).toFixed(3) };
}

function numberInAddress(key) {
  const text = address.get(key);
  return text && Number.isFinite(+text) ? +text : null;
}

class Viewer {
  constructor(source) {
    this.source = source;
    this.kind = ""; // of the events that are listed, or all
    this.limit = LISTED;
    this.timeline = new Timeline(byId("timeline"), {
      move: (view) => this.move(view),
      pick: (event) => this.pick(event),
      select: (span) => this.select(span),
    });
    const moves = {
      earlier: () => this.pan(-0.5),
      later: () => this.pan(0.5),
      closer: () => this.zoom(1 / 2.5),
      farther: () => this.zoom(2.5),
    };
    for (const [id, action] of Object.entries(moves)) byId(id).onclick = action;
    const keys = {
      ArrowLeft: moves.earlier,
      ArrowRight: moves.later,
      "+": moves.closer,
      "=": moves.closer,
      "-": moves.farther,
      End: () => address.set({ end: "" }),
      n: () => this.step(1),
      p: () => this.step(-1),
      Escape: () => this.pick(),
    };
    byId("timeline").onkeydown = (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      keys[event.key]();
    };
    byId("events").onclick = () => {
      this.selection = null;
      requestAnimationFrame(() => byId("why").scrollIntoView({ block: "nearest" }));
    };
    byId("more-events").onclick = () => {
      this.limit += 5 * LISTED;
      this.draw();
    };
  }

  /** The span that the address names. Without an end, it keeps up with the latest. */
  get view() {
    const bounds = this.source.bounds();
    const span = clamp(numberInAddress("span") ?? bounds.usual, 1e-3, bounds.end - bounds.start);
    const end = clamp(numberInAddress("end") ?? bounds.end, bounds.start + span, bounds.end);
    return { start: end - span, end };
  }

  move({ start, end }) {
    const bounds = this.source.bounds();
    const span = Math.min(
      Math.max(end - start, axisOf(this.doc).shortest),
      bounds.end - bounds.start,
    );
    address.set({ span: +span.toFixed(3), end: end >= bounds.end ? "" : +end.toFixed(3) }, 200);
  }

  pan(share) {
    const { start, end } = this.view;
    this.move({ start: start + share * (end - start), end: end + share * (end - start) });
  }

  /** Towards what is picked, or else the present, or else the middle. */
  zoom(factor) {
    const { start, end } = this.view;
    const marked = this.selection ?? this.picked;
    let pivot = this.source.follows && !address.get("end") ? end : (start + end) / 2;
    if (marked && marked.start >= start && marked.start <= end) pivot = marked.start;
    this.move({ start: pivot - (pivot - start) * factor, end: pivot + (end - pivot) * factor });
  }

  pick(event) {
    this.selection = null;
    address.set({ pick: event?.key ?? "" });
  }

  select(span) {
    this.selection = { kind: "span", title: "selected", key: JSON.stringify(span), ...span };
    this.draw();
  }

  /** Pick the next or the previous event in view. */
  step(direction) {
    const index = this.shown.findIndex((event) => event.key === address.get("pick"));
    let event = this.shown[index + direction];
    if (index < 0) event = direction > 0 ? this.shown[0] : this.shown.at(-1);
    if (event) this.pick(event);
  }

  show(doc, findings) {
    if (doc.region !== this.doc?.region) {
      this.selection = null;
      this.trial = null;
      this.picked = null;
      this.kind = "";
      this.limit = LISTED;
    }
    this.doc = doc;
    this.events = eventsOf(doc, findings);
    this.draw();
  }

  draw() {
    if (!this.doc) return;
    const { doc, view } = this;
    const key = address.get("pick");
    // What was picked stays explained when it has moved out of view.
    if (this.picked?.key !== key) this.picked = null;
    this.picked = this.events.find((event) => event.key === key) ?? this.picked;
    // A correction that lies in the future could never be brought into view, and so taken back.
    const isAhead = (event) => event.correction && event.start > this.source.bounds().end;
    this.shown = this.events.filter((event) => overlaps(event, view) || isAhead(event));
    const marked = this.selection ?? this.picked;
    this.timeline.show(doc, view, this.shown, marked, this.trial);
    const axis = axisOf(doc);
    const zone = axis === AXES.date ? ` ${zoneAt(view.end)}` : "";
    say("viewed", `${capital(axis.at(view.start))} to ${axis.at(view.end)}${zone}`);
    this.list(axis);
    const latest = this.shown.findLast((event) => event.alert || event.kind === "finding");
    this.explain(marked ?? latest, axis);
  }

  list(axis) {
    const kindOf = ({ kind }) => (kind === "alert" || kind === "near" ? kind : "other");
    const ofKind = (kind) => this.shown.filter((event) => !kind || kindOf(event) === kind);
    const tabs = [["", "All"], ...KINDS].map(([kind, words]) => [kind, words, ofKind(kind).length]);
    fillTabs(byId("kinds"), tabs, this.kind, (kind) => {
      this.kind = kind;
      this.draw();
    });
    const events = ofKind(this.kind);
    if (this.source.follows) events.reverse();
    const row = (event) => ({
      key: event.key,
      href: address.with({ pick: event.key }),
      current: event === this.picked,
      cells: [
        element("span", "when", axis.at(event.start)),
        eventBadge(event),
        element("span", "text", event.alert?.wrong && tag("wrong"), event.text),
      ],
    });
    fillList(byId("events"), events.slice(0, this.limit).map(row));
    byId("more-events").hidden = events.length <= this.limit;
    say("events-note", this.listNote(events.length));
  }

  /** What the list leaves out, or that it is empty. */
  listNote(rows) {
    const { totals, alerts, near_misses: nearMisses, refusals } = this.doc;
    const total = totals.alerts + totals.near_misses + totals.refusals;
    const unlisted = total - alerts.length - nearMisses.length - refusals.length;
    if (unlisted <= 0) return rows ? "" : "Nothing in this span.";
    if (this.source.follows) return `This span has ${whole(unlisted)} more. Zoom in to see them all.`;
    return `The region has ${whole(unlisted)} more, for which this file has no room.`;
  }

  async explain(event, axis) {
    const signature = JSON.stringify([event?.key, event?.end, event?.text, event?.alert?.wrong]);
    if (signature === this.explained) return;
    this.explained = signature;
    const focused = byId("why").contains(document.activeElement);
    byId("why-picture").replaceChildren();
    byId("why").hidden = !event;
    if (!event) return;
    const { alert } = event;
    let when = axis.at(event.start);
    if (event.end > event.start && !alert) {
      const length = axis.length(event.end - event.start);
      when += event.open ? `, for at least ${length}` : `, for ${length}`;
    }
    fill(byId("why-title"), eventBadge(event), when);
    say("why-reason", sentence(event.text));
    say("why-details", alert ? alertDetails(alert, axis) : "");
    const zoom = () => {
      if (event.kind === "span") this.move(event);
      else address.set({ pick: event.key, ...around(event, axis) });
    };
    byId("why-actions").replaceChildren(...this.source.actions(event), button("Zoom to it", zoom));
    if (focused) byId("why-actions").firstChild.focus();
    if (alert?.picture) {
      const picture = await this.source.picture(alert.id);
      if (this.explained === signature) byId("why-picture").replaceChildren(...picture);
    }
  }
}

function alertDetails({ time, decided, lasted, previous, forced, muted, wrong }, axis) {
  const waited = (decided ?? time) - time;
  const how = forced ? "Forced by the lag" : "Decided";
  const sentences = [];
  if (waited > 0) sentences.push(`${how} ${axis.length(waited)} later, at ${axis.at(decided)}.`);
  else sentences.push(`${how} at once.`);
  if (previous && lasted) sentences.push(`It had been ${previous} for ${axis.length(lasted)}.`);
  if (muted) sentences.push("The region was muted, so nobody was notified.");
  if (wrong) sentences.push("You marked it as wrong.");
  return sentences.join(" ");
}

const wide = matchMedia("(min-width: 1000px)");

/** A phone shows the list or a region. When it turns from one to the other, the focus goes along. */
function turnTo(region) {
  const turned = document.body.classList.contains("chosen") !== Boolean(region);
  document.body.classList.toggle("chosen", Boolean(region));
  if (!turned || wide.matches) return;
  scrollTo(0, 0);
  byId(region ? "back" : "side").focus({ preventScroll: true });
}

byId("search").oninput = ({ target }) => address.set({ search: target.value });
byId("skip").onclick = () => byId("timeline").focus();

function followAddress() {
  if (byId("search").value !== address.get("search")) byId("search").value = address.get("search");
  byId("back").href = regionLink("");
  turnTo(address.get("region"));
}
addEventListener("hashchange", followAddress);
document.body.classList.toggle("chosen", Boolean(address.get("region")));
followAddress();

/** A row in the list of all regions' events. */
function recentCells(name, badge, when, text) {
  return [
    element("span", "name", name),
    badge,
    element("span", "text", element("span", "when", when), text && ` · ${text}`),
  ];
}
