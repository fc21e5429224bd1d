// A stack of lanes over one axis, and what the mouse and fingers do on it.
"use strict";

const LEAST_DRAG = 6; // pixels; anything shorter is a click
const REACH = 14; // pixels within which a click picks an event
const COLOURS = [
  "well",
  "line",
  "text",
  "soft",
  "faint",
  "active",
  "focus",
  "bad",
  "card",
  "comparison",
  "level",
];

class Timeline {
  /** `on` has `move(view)`, `pick(event)` and `select(span)`. */
  constructor(root, on) {
    this.root = root;
    this.on = on;
    this.lanes = [];
    this.fingers = new Map(); // by pointer id: where each is, and the time that it touched
    this.stack = element("div", "lanes");
    this.axis = element("canvas");
    this.cursor = element("div", "cursor", element("span"));
    this.highlight = element("div", "highlight");
    this.cursor.hidden = true;
    this.overlay = element("div", "overlay", this.highlight, this.cursor);
    root.style.setProperty("--gutter", `${GUTTER}px`);
    root.append(this.stack, this.axis, this.overlay);
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(root);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
    root.onpointerdown = (event) => this.press(event);
    root.onpointermove = (event) => this.hover(event);
    root.onpointerup = (event) => this.release(event);
    root.onpointerleave = (event) => this.leave(event);
    root.onpointercancel = (event) => this.leave(event);
    root.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  show(doc, view, events, marked, trial) {
    this.doc = doc;
    this.view = view;
    this.events = events;
    this.marked = marked;
    this.lanes = lanesOf(doc, events, trial);
    const names = JSON.stringify(this.lanes.map(({ name, note }) => [name, note]));
    if (names !== this.names) this.stack.replaceChildren(...this.lanes.map(laneElement));
    this.names = names;
    this.lanes.forEach(({ series }, index) => {
      const note = this.stack.children[index].querySelector(".thinned");
      note.textContent = series && isThinned(series, view) ? "thinned" : "";
    });
    this.draw();
  }

  draw() {
    if (!this.doc || !this.root.clientWidth) return;
    const style = getComputedStyle(this.root);
    const colours = { font: style.fontFamily };
    for (const name of COLOURS) colours[name] = style.getPropertyValue(`--${name}`);
    const count = (this.root.clientWidth - GUTTER) / 80;
    const ticks = axisOf(this.doc).ticks(this.view.start, this.view.end, count);
    this.lanes.forEach((lane, index) => {
      const canvas = this.stack.children[index].lastChild;
      const paint = new Painter(canvas, lane.height + (lane.below ?? 0), this.view, colours);
      paint.ground(ticks, lane.height);
      lane.draw(paint);
      paint.gaps(this.doc.gaps, lane.height);
      lane.finish?.(paint);
    });
    const paint = new Painter(this.axis, 20, this.view, colours);
    for (const [time, words] of ticks) {
      const fits = paint.x(time) + paint.pen.measureText(words).width / 2 < paint.width;
      if (fits) paint.text(words, paint.x(time), 11, "center");
    }
    this.annotate();
  }

  /** What the lanes' values belong to: the pointer, or what is marked, or else the right edge. */
  get moment() {
    const { pointer, marked, view, doc } = this;
    const latest = Math.min(view.end, doc.now) - 1e-3;
    if (pointer !== undefined) return Math.min(this.timeAt(pointer), latest);
    if (!marked || !overlaps(marked, view)) return latest;
    return clamp(marked.moment ?? marked.start, view.start, latest);
  }

  /** The marked span, the cursor, and each lane's value. */
  annotate() {
    const { start, end } = this.view;
    const share = (time) => clamp((time - start) / (end - start), 0, 1);
    const marked = this.dragged ?? this.marked;
    this.highlight.hidden = !marked || !overlaps(marked, this.view);
    if (marked) {
      this.highlight.style.left = percent(share(marked.start));
      this.highlight.style.width = percent(share(marked.end) - share(marked.start));
    }
    const time = this.moment;
    say("moment", `Values at ${axisOf(this.doc).at(time)}`);
    this.cursor.hidden = this.pointer === undefined;
    this.cursor.style.left = percent(share(time));
    this.cursor.style.setProperty("--shift", percent(-share(time)));
    this.cursor.firstChild.textContent = axisOf(this.doc).at(time);
    this.lanes.forEach((lane, index) => {
      this.stack.children[index].querySelector(".value").textContent = lane.read(time);
    });
  }

  timeAt(clientX) {
    const { left, width } = this.overlay.getBoundingClientRect();
    const { start, end } = this.view;
    return start + clamp((clientX - left) / width, 0, 1) * (end - start);
  }

  press(event) {
    if (event.button) return;
    this.pressed = { x: event.clientX, time: this.timeAt(event.clientX) };
    this.root.setPointerCapture(event.pointerId);
    if (event.pointerType === "touch") this.fingers.set(event.pointerId, { ...this.pressed });
  }

  /** One finger moves the view and two zoom it, so that each stays on the time that it touched. */
  swipe(finger, clientX) {
    if (this.pressed && Math.abs(clientX - finger.x) < LEAST_DRAG) return;
    this.pressed = undefined;
    finger.x = clientX;
    const { left, width } = this.overlay.getBoundingClientRect();
    const [one, other] = this.fingers.values();
    let span = this.view.end - this.view.start;
    if (other) span = Math.abs((width * (other.time - one.time)) / (other.x - one.x || 1));
    const start = one.time - ((one.x - left) / width) * span;
    this.on.move({ start, end: start + span });
  }

  hover({ clientX, pointerId }) {
    if (!this.doc) return;
    if (this.fingers.has(pointerId)) return this.swipe(this.fingers.get(pointerId), clientX);
    this.pointer = clientX;
    if (this.pressed && (this.dragged || Math.abs(clientX - this.pressed.x) >= LEAST_DRAG)) {
      const times = [this.pressed.time, this.timeAt(clientX)];
      this.dragged = { start: Math.min(...times), end: Math.max(...times) };
    }
    this.annotate();
  }

  release({ clientX }) {
    const { pressed, dragged } = this;
    this.endPress();
    if (dragged) this.on.select(dragged);
    else if (pressed) this.on.pick(this.nearest(clientX));
  }

  leave({ pointerId }) {
    this.fingers.delete(pointerId);
    this.pointer = undefined;
    this.endPress();
    if (this.doc) this.annotate();
  }

  endPress() {
    this.pressed = undefined;
    this.dragged = undefined;
  }

  /** The event that begins near a click, or else the one that lasts through it. */
  nearest(clientX) {
    const time = this.timeAt(clientX);
    const reach = (REACH / this.overlay.clientWidth) * (this.view.end - this.view.start);
    const distance = (event) => Math.abs(event.start - time);
    const events = this.events.filter((event) => event.kind !== "break");
    const close = events.filter((event) => distance(event) <= reach);
    close.sort((a, b) => distance(a) - distance(b));
    if (close.length) return close[0];
    return events.findLast((event) => event.start <= time && time <= (event.until ?? event.end));
  }

  /** A plain turn of the wheel scrolls the page. A pinch arrives as a turn with Ctrl held. */
  wheel(event) {
    const { start, end } = this.view;
    if (event.ctrlKey || event.metaKey) {
      const pivot = this.timeAt(event.clientX);
      const factor = Math.exp(clamp(event.deltaY, -50, 50) / 120);
      this.on.move({
        start: pivot - (pivot - start) * factor,
        end: pivot + (end - pivot) * factor,
      });
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      const shift = (event.deltaX / this.overlay.clientWidth) * (end - start);
      this.on.move({ start: start + shift, end: end + shift });
    } else {
      return;
    }
    event.preventDefault();
  }
}

function laneElement({ name, note, isPublished }) {
  const caption = element(
    "div",
    "caption",
    element("span", "name", name),
    note && element("span", "note", note),
    element("span", "note thinned"),
    element("span", "value"),
  );
  const canvas = element("canvas");
  canvas.setAttribute("aria-hidden", true); // the caption and the list of events say the same
  return element("div", isPublished ? "lane own" : "lane", caption, canvas);
}
