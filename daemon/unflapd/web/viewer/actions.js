// What the live page can change: corrections in the history, and commands to a region.
"use strict";

/** The second click of a double click would land on the button that undoes the first. */
const once = (action) => (click) => {
  if (click.detail <= 1) action();
};

/** Do something that changes the daemon, and say how it went. Returns whether it was done. */
async function act(path, body, done) {
  try {
    await post(path, body);
    notice(done);
    return true;
  } catch (error) {
    notice(whyFailed(error), "bad");
    return false;
  } finally {
    runAll();
  }
}

const whyFailed = (error) =>
  error instanceof Refused ? sentence(error.message) : "The daemon did not answer.";

function notice(text, kind = "") {
  byId("notice").className = kind;
  byId("notice").textContent = text;
  clearTimeout(live.notice);
  live.notice = setTimeout(() => byId("notice").replaceChildren(), 7000);
}

const command = (body, done) => act("command", { region: openName(), command: body }, done);
const CORRECTED = "Noted. unflap replay --history says whether other settings mend it.";

function actions(event) {
  const { alert, kind } = event;
  let { correction } = event;
  if (alert) correction = viewer.doc.marks.find((mark) => mark.alert === alert.id);
  if (correction) {
    const takeBack = () => act("unmark", { label: correction.id }, "The correction is gone.");
    return [button("Take that back", once(takeBack))];
  }
  if (alert) {
    const dispute = () => act("wrong", { region: openName(), alert: alert.id }, CORRECTED);
    return [button("That was wrong", once(dispute))];
  }
  if (kind === "near" || kind === "span") return [button("It missed this", () => askMissed(event))];
  return [];
}

/** As a `datetime-local` field takes it. */
function localTime(time) {
  const offset = MINUTE * new Date(1000 * time).getTimezoneOffset();
  return new Date(1000 * (time - offset)).toISOString().slice(0, 19);
}

const timeInField = (field) => new Date(field.value).getTime() / 1000;

function askMissed({ start, end }) {
  const { from, to, state } = byId("missed-form").elements;
  const { labels, states } = viewer.doc;
  const published = spanAt(states, (start + end) / 2)?.state ?? "idle";
  from.value = localTime(Math.floor(start));
  to.value = localTime(Math.ceil(end));
  to.max = localTime(Math.ceil(Math.max(live.now, end)));
  from.max = to.max;
  state.replaceChildren(...labels.map((label) => new Option(label, label)));
  state.value = labels.find((label) => label !== published);
  byId("missed-dialog").showModal();
}

byId("missed").onclick = () => askMissed(viewer.selection ?? viewer.view);
byId("missed-cancel").onclick = () => byId("missed-dialog").close();
byId("missed-form").onsubmit = ({ target }) => {
  const { from, to, state } = target.elements;
  const start = timeInField(from);
  const end = timeInField(to);
  viewer.selection = null;
  act("missed", { region: openName(), start, end, state: state.value }, CORRECTED);
};
byId("mute").onclick = once(() => {
  if (live.region.muted_until) command({ mute: "off" }, "Notifications are back on.");
  else command({ mute: byId("mute-for").value }, "Muted. States and alerts are still published.");
});
byId("relearn").onclick = () => {
  if (confirm(`Drop what ${openName()} has learnt, and start again?`)) {
    command({ relearn: true }, "It is learning afresh.");
  }
};
