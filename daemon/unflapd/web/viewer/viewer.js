// One region's timeline, the list of its events, and why the picked one happened.
// The live page and the replay report each give it a `source`:
//   bounds()        the span that there is, and `usual`, the length of the first view
//   picture(id)     a promise of an alert's picture, as elements
//   actions(event)  buttons for an event or a selected span
"use strict";

const LISTED = 100; // rows, before "Show more"
const KINDS = [
  ["alert", "Alerts"],
  ["near", "Near misses"],
  ["other", "Other"],
];

const tag = (words, kind = "") => element("span", `tag ${kind}`, words);

/** Everything on a timeline that can be picked, oldest first. Lanes are read at its `moment`. */
function eventsOf(doc, findings = []) {
  const instant = (time) => ({ start: time, end: time });
  const event = (kind, title, span, text, more) => {
    const { start, end } = span;
    return { kind, title, start, end, text, key: `${title}@${start}`, ...more };
  };
  const alert = (each, at) => {
    const span = { start: each.time, end: Math.max(each.decided ?? 0, each.time) };
    const until = each.state === "idle" ? span.end : (doc.alerts[at + 1]?.time ?? doc.end);
    const more = { key: each.id, alert: each, until, moment: span.end };
    return event("alert", each.state, span, each.reason, more);
  };
  // At its very end, the reading that turned it back has come.
  const nearMiss = (miss) =>
    event("near", "near miss", miss, miss.reason, {
      moment: Math.max(miss.end - 1e-3, miss.start),
    });
  const gap = ({ reason, start, end, since = start, cause, open }, input = "") => {
    const text = cause || `no evidence for ${axisOf(doc).length(end - since)}`;
    return event("gap", reason, { start: since, end }, input ? `${input}: ${text}` : text, {
      key: `${reason} ${input}@${Math.round(10 * since)}`,
      open,
    });
  };
  const label = (each) => {
    const text = `you said that this should have been ${each.state}`;
    return event("label", `marked ${each.kind}`, each, text, {
      key: `label ${each.id}`,
      label: each,
    });
  };
  const finding = (each) =>
    event("finding", each.kind, each, each.reason, { isFault: each.kind !== "mended" });
  return [
    ...doc.alerts.map(alert),
    ...doc.near_misses.map(nearMiss),
    ...doc.refusals.map((each) =>
      event("refusal", "refused", instant(each.time), refusalText(each)),
    ),
    ...doc.gaps.map((spell) => gap(spell)),
    ...doc.inputs.flatMap(({ gaps, name }) => gaps.map((spell) => gap(spell, name))),
    ...doc.restarts.map((each) =>
      event("break", each.reason, instant(each.time), `unflap ${each.reason}`),
    ),
    ...(doc.ends ?? []).map((time) => event("break", "end", instant(time), "a sequence ends")),
    ...doc.marks.map(label),
    ...findings.map(finding),
  ].sort((a, b) => a.start - b.start);
}

function refusalText({ topic, reason, count }) {
  return `${count > 1 ? `${whole(count)} messages` : "a message"} on ${topic}: ${reason}`;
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

class Viewer {
  constructor(source) {
    Object.assign(this, { source, kind: "", limit: LISTED });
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
    const number = (key) =>
      address.get(key) && Number.isFinite(+address.get(key)) ? +address.get(key) : null;
    const span = clamp(number("span") ?? bounds.usual, 1e-3, bounds.end - bounds.start);
    const end = clamp(number("end") ?? bounds.end, bounds.start + span, bounds.end);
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
    const at = this.shown.findIndex((event) => event.key === address.get("pick"));
    const event = at < 0 ? this.shown.at(direction > 0 ? 0 : -1) : this.shown[at + direction];
    if (event) this.pick(event);
  }

  show(doc, findings) {
    if (doc.region !== this.doc?.region) {
      Object.assign(this, { selection: null, trial: null, picked: null, kind: "", limit: LISTED });
    }
    Object.assign(this, { doc, events: eventsOf(doc, findings) });
    this.draw();
  }

  draw() {
    if (!this.doc) return;
    const { doc, view } = this;
    const key = address.get("pick");
    // What was picked stays explained when it has moved out of view.
    this.picked =
      this.events.find((event) => event.key === key) ??
      (this.picked?.key === key ? this.picked : null);
    // A label that lies in the future could never be brought into view, and so taken back.
    const isAhead = (event) => event.label && event.start > this.source.bounds().end;
    this.shown = this.events.filter((event) => overlaps(event, view) || isAhead(event));
    const marked = this.selection ?? this.picked;
    this.timeline.show(doc, view, this.shown, marked, this.trial);
    const axis = axisOf(doc);
    const zone = axis === AXES.date ? ` ${zoneAt(view.end)}` : "";
    say("viewed", `${capital(axis.at(view.start))} to ${axis.at(view.end)}${zone}`);
    this.list(axis);
    this.explain(
      marked ?? this.shown.findLast((event) => event.alert || event.kind === "finding"),
      axis,
    );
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
    const { totals, alerts, near_misses, refusals } = this.doc;
    const unlisted =
      totals.alerts +
      totals.near_misses +
      totals.refusals -
      alerts.length -
      near_misses.length -
      refusals.length;
    const none = events.length ? "" : "Nothing in this span.";
    const more = this.source.follows
      ? `This span has ${whole(unlisted)} more. Zoom in to see them all.`
      : `The region has ${whole(unlisted)} more, for which this file has no room.`;
    say("events-note", unlisted > 0 ? more : none);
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
    const lasted = `${event.open ? "at least " : ""}${axis.length(event.end - event.start)}`;
    const length = event.end > event.start && !alert ? `, for ${lasted}` : "";
    fill(byId("why-title"), eventBadge(event), `${axis.at(event.start)}${length}`);
    say("why-reason", sentence(event.text));
    say("why-details", alert ? alertDetails(alert, axis) : "");
    const zoom = () =>
      event.kind === "span"
        ? this.move(event)
        : address.set({ pick: event.key, ...around(event, axis) });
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
  return [
    waited > 0 ? `${how} ${axis.length(waited)} later, at ${axis.at(decided)}.` : `${how} at once.`,
    previous && lasted ? `It had been ${previous} for ${axis.length(lasted)}.` : "",
    muted ? "The region was muted, so nobody was notified." : "",
    wrong ? "You marked it as wrong." : "",
  ]
    .join(" ")
    .trim();
}

const wide = matchMedia("(min-width: 1000px)");

/** A phone shows the list or a region. When it turns from one to the other, the focus goes along. */
function turnTo(region) {
  const turned = document.body.classList.contains("chosen") !== Boolean(region);
  document.body.classList.toggle("chosen", Boolean(region));
  if (!turned || wide.matches) return;
  scrollTo(0, 0);
  (region ? byId("back") : byId("side")).focus({ preventScroll: true });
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
