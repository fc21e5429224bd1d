// Numbers and times as text, and the ticks of an axis.
"use strict";

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86400;
const FIRST_DATE = 1e8; // smaller times count from the start of a recording, not from 1970

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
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
  const index = units.findIndex(([size]) => total >= size);
  const [size, unit] = units[index];
  const large = `${Math.floor(total / size)} ${unit}`;
  if (size === 1) return large;
  const [smallSize, smallUnit] = units[index + 1];
  const rest = Math.floor((total % size) / smallSize);
  return rest ? `${large} ${rest} ${smallUnit}` : large;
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
  const day = recent ? dayOf(time) : dayAndYearOf(time);
  return `${day}, ${secondOf(time)}`;
}

const TIME_STEPS = [
  ...[0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 5, 7, 14, 30, 90, 365].map((count) => count * DAY),
];

const timeStep = (span, count) => TIME_STEPS.find((size) => size >= span / count) ?? span;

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
  const step = timeStep(end - start, count);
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
  const sign = seconds < 0 ? "-" : "";
  return days ? `${sign}${days} d ${short}` : `${sign}${short}`;
}

function elapsedTicks(start, end, count) {
  const step = timeStep(end - start, count);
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
