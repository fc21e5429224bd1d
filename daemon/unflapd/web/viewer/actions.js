// What the live page can change: labels in the history, and commands to a region.
"use strict";

/** The second click of a double click would land on the button that undoes the first. */
const once = (action) => (click) => click.detail > 1 || action();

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
const LABELLED = "Noted. unflap replay --history says whether other settings mend it.";

function actions(event) {
  const { alert, kind } = event;
  const label = event.label ?? viewer.doc.marks.find((mark) => alert && mark.alert === alert.id);
  const takeBack = () => act("unmark", { label: label.id }, "The label is gone.");
  const dispute = () => act("wrong", { region: openName(), alert: alert.id }, LABELLED);
  if (label) return [button("Take that back", once(takeBack))];
  if (alert) return [button("That was wrong", once(dispute))];
  return kind === "near" || kind === "span"
    ? [button("It missed this", () => askMissed(event))]
    : [];
}

const localTime = (time) =>
  new Date(1000 * time - 60_000 * new Date(1000 * time).getTimezoneOffset())
    .toISOString()
    .slice(0, 19);

function askMissed({ start, end }) {
  const { from, to, state } = byId("missed-form").elements;
  const { labels, states } = viewer.doc;
  const published = spanAt(states, (start + end) / 2)?.state ?? "idle";
  [from.value, to.value] = [localTime(Math.floor(start)), localTime(Math.ceil(end))];
  from.max = to.max = localTime(Math.ceil(Math.max(live.now, end)));
  state.replaceChildren(...labels.map((label) => new Option(label, label)));
  state.value = labels.find((label) => label !== published);
  byId("missed-dialog").showModal();
}

byId("missed").onclick = () => askMissed(viewer.selection ?? viewer.view);
byId("missed-cancel").onclick = () => byId("missed-dialog").close();
byId("missed-form").onsubmit = ({ target }) => {
  const { from, to, state } = target.elements;
  const [start, end] = [from, to].map((field) => new Date(field.value).getTime() / 1000);
  viewer.selection = null;
  act("missed", { region: openName(), start, end, state: state.value }, LABELLED);
};
byId("mute").onclick = once(() => {
  if (live.region.muted_until) command({ mute: "off" }, "Notifications are back on.");
  else command({ mute: byId("mute-for").value }, "Muted. States and alerts are still published.");
});
byId("relearn").onclick = () => {
  if (confirm(`Drop what ${openName()} has learnt, and start again?`))
    command({ relearn: true }, "It is learning afresh.");
};
