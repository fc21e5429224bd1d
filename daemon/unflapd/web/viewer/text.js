// Elements, numbers and times.
// Text reaches the document only as text nodes, so a region's name cannot become markup.
"use strict";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const FIRST_DATE = 1e8; // smaller times count from the start of a recording, not from 1970

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const whole = (number) => number.toLocaleString("en");
const percent = (share) => `${100 * share}%`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A topic at its start keeps its spelling. */
const sentence = (text) => text && text.replace(/^[a-z]+( |$)/, capital).replace(/\.?$/, ".");

function counted(number, noun, plural = `${noun}s`) {
  return `${whole(number)} ${number === 1 ? noun : plural}`;
}

function quantity(number, unit = "", digits = 4) {
  const shown = Math.abs(number) >= 10 ** digits ? Math.round(number) : +number.toPrecision(digits);
  return `${shown} ${unit}`.trim();
}

/** At most two units, such as "3 min 20 s". */
function duration(seconds) {
  if (seconds < 9.95) return `${+Math.max(seconds, 0).toFixed(seconds < 1 ? 2 : 1)} s`;
  const total = Math.round(seconds);
  const units = [
    [DAY, "d"],
    [HOUR, "h"],
    [MINUTE, "min"],
    [1, "s"],
  ];
  const first = units.findIndex(([size]) => total >= size);
  const [[size, unit], [nextSize, nextUnit] = [1, ""]] = units.slice(first);
  const rest = Math.floor((total % size) / nextSize);
  return `${Math.floor(total / size)} ${unit}${rest ? ` ${rest} ${nextUnit}` : ""}`;
}

/** Only the largest unit, so that it holds still. */
const roughly = (seconds) => duration(Math.floor(seconds)).split(" ").slice(0, 2).join(" ");

const dateFormat = (options) => {
  const format = new Intl.DateTimeFormat([], { hourCycle: "h23", ...options });
  return (time) => format.format(1000 * time);
};
const dayOf = dateFormat({ day: "numeric", month: "short" });
const dayAndYearOf = dateFormat({ day: "numeric", month: "short", year: "numeric" });
const minuteOf = dateFormat({ hour: "2-digit", minute: "2-digit" });
const secondOf = dateFormat({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
const ZONE_FORMAT = new Intl.DateTimeFormat([], { timeZoneName: "short" });

/** The browser's zone, which need not be that of the daemon or of the recording. */
function zoneAt(time) {
  const parts = ZONE_FORMAT.formatToParts(1000 * time);
  return parts.find(({ type }) => type === "timeZoneName").value;
}

function dateAndTime(time) {
  const recent = Math.abs(Date.now() / 1000 - time) < 300 * DAY;
  return `${(recent ? dayOf : dayAndYearOf)(time)}, ${secondOf(time)}`;
}

const TIME_STEPS = [
  ...[0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 5, 7, 14, 30, 90, 365].map((count) => count * DAY),
];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples(step, start, end) {
  const first = Math.ceil(start / step);
  return Array.from({ length: Math.floor(end / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** Ticks at round local times. Each is placed on its own, as the clocks may change between two. */
function dateTicks(start, end, count) {
  const step = TIME_STEPS.find((size) => size >= (end - start) / count) ?? end - start;
  const offset = (time) => -MINUTE * new Date(1000 * time).getTimezoneOffset();
  return multiples(step, start + offset(start), end + offset(end)).map((local) => {
    const time = local - offset(local - offset(local));
    if (local % DAY === 0) return [time, dayOf(time)];
    const tenths = step < 1 ? `.${Math.round(10 * time) % 10}` : "";
    return [time, step < MINUTE ? secondOf(time) + tenths : minuteOf(time)];
  });
}

function frameTicks(start, end, count) {
  const step = roundStep(Math.max((end - start) / count, 1));
  return multiples(step, start, end).map((frame) => [frame, whole(frame)]);
}

/** Since the start of a recording that has no dates, such as "0:02:05.5" or "13 d 22:15:40". */
function elapsed(seconds) {
  const hundredths = Math.round(100 * Math.abs(seconds));
  const days = Math.floor(hundredths / (100 * DAY));
  const clock = new Date(10 * hundredths).toISOString().slice(11, 22);
  const short = clock.replace(/^0/, "").replace(/\.?0?0$/, "");
  return `${seconds < 0 ? "-" : ""}${days ? `${days} d ` : ""}${short}`;
}

function elapsedTicks(start, end, count) {
  const step = TIME_STEPS.find((size) => size >= (end - start) / count) ?? end - start;
  const name = (time) => (step < DAY ? elapsed(time) : `${time / DAY} d`);
  return multiples(step, start, end).map((time) => [time, name(time)]);
}

/** How places and lengths along a timeline are written. */
const AXES = {
  date: { at: dateAndTime, length: duration, ticks: dateTicks, shortest: 1 },
  elapsed: { at: elapsed, length: duration, ticks: elapsedTicks, shortest: 1 },
  frame: {
    at: (frame) => `frame ${whole(Math.floor(frame))}`,
    length: (frames) => counted(Math.round(frames), "frame"),
    ticks: frameTicks,
    shortest: 10,
  },
};

function axisOf({ axis, end }) {
  if (axis === "frame") return AXES.frame;
  return end < FIRST_DATE ? AXES.elapsed : AXES.date;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(words, action, className = "") {
  return Object.assign(element("button", className, words), { type: "button", onclick: action });
}

const fact = (term, value) => element("div", "", element("dt", "", term), element("dd", "", value));

function stateBadge({ state, online = true }) {
  if (!online) return element("span", "state offline", "offline");
  if (state === null) return element("span", "state undecided", "undecided");
  return element("span", state === "idle" ? "state" : "state on", state);
}

/** Set an element's text, and hide it if there is none. */
function say(id, text) {
  byId(id).hidden = !text;
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** Replace the children only if they differ, so that focus and selected text survive an update. */
function fill(parent, ...children) {
  const fresh = element("div", "", ...children);
  if (fresh.innerHTML !== parent.innerHTML) parent.replaceChildren(...fresh.childNodes);
}

const HOLD = 3000; // milliseconds for which rows stay put after the pointer has moved over them
let lastMove = 0;
addEventListener("pointermove", () => (lastMove = Date.now()));

/**
 * Make a list match `rows`, each {key, href, current, cells}. Links are kept from one update to
 * the next, and stay put under the pointer or the focus, so that a click lands where it was aimed.
 */
function fillList(list, rows) {
  const before = new Map([...list.children].map((item) => [item.dataset.key, item]));
  const pointed = list.matches(":hover") && Date.now() - lastMove < HOLD;
  const held = pointed || list.querySelector(":focus-visible");
  rows.forEach(({ key, href, current, cells }, index) => {
    const item = before.get(key) ?? element("li", "", element("a", "row"));
    before.delete(key);
    item.dataset.key = key;
    item.firstChild.href = href;
    item.firstChild.setAttribute("aria-current", Boolean(current));
    fill(item.firstChild, ...cells);
    if (held ? !item.parentNode : list.children[index] !== item) {
      list.insertBefore(item, held ? null : list.children[index]);
    }
  });
  for (const item of before.values()) item.remove();
}

/** A choice of one among `tabs`, each [value, words, count]. */
function fillTabs(group, tabs, chosen, choose) {
  const values = tabs.map(([value]) => value).join();
  if (group.dataset.values !== values) {
    group.dataset.values = values;
    group.replaceChildren(...tabs.map(([value]) => button("", () => choose(value))));
  }
  tabs.forEach(([value, words, count], index) => {
    const tab = group.children[index];
    tab.setAttribute("aria-pressed", value === chosen);
    fill(tab, words, count !== undefined && element("b", "", ` ${whole(count)}`));
  });
}

/** What is shown is named in the address, so that it can be reloaded and shared. */
const address = {
  hash: location.hash,
  get: (key) => new URLSearchParams(address.hash.slice(1)).get(key) ?? "",

  with(changes) {
    const settings = {
      ...Object.fromEntries(new URLSearchParams(address.hash.slice(1))),
      ...changes,
    };
    return `#${new URLSearchParams(Object.entries(settings).filter(([, value]) => value !== ""))}`;
  },

  /** Without a step in the browser's history. A gesture makes more changes than browsers take, so it gives a `delay`. */
  set(changes, delay = 0) {
    const write = () => history.replaceState(null, "", address.hash);
    address.hash = address.with(changes);
    clearTimeout(address.timer);
    if (delay) address.timer = setTimeout(write, delay);
    else write();
    dispatchEvent(new Event("hashchange"));
  },
};
addEventListener("hashchange", ({ isTrusted }) => isTrusted && (address.hash = location.hash));

const regionLink = (region, more) => address.with({ region, span: "", end: "", pick: "", ...more });
