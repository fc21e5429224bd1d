// "What if": the span in view again, with other settings. Nothing that is live changes.
"use strict";

const SETTINGS = {
  on_after: "On after",
  off_after: "Off after",
  threshold: "Threshold",
  hysteresis: "Hysteresis",
  penalty: "Penalty",
  lag: "Lag",
};

function settingsOf({ source, topic, values }, inputs) {
  const onOff = inputs.some((input) => input.source === source && input.kind === "on_off");
  const applies = ([key]) => !onOff || (key !== "threshold" && key !== "hysteresis");
  const field = ([key, value]) => {
    const input = element("input");
    Object.assign(input, {
      name: key,
      defaultValue: value ?? "",
      placeholder: "not set",
      spellcheck: false,
    });
    input.dataset.source = source;
    return element("label", "", element("span", "", SETTINGS[key] ?? key), input);
  };
  return element(
    "fieldset",
    "",
    element("legend", "", topic),
    ...Object.entries(values).filter(applies).map(field),
  );
}

/** The form is made again only when the settings change, so that what was typed stays. */
function showSettings({ region, settings, inputs }) {
  const signature = JSON.stringify([region, settings]);
  if (byId("settings").dataset.signature === signature) return;
  byId("settings").dataset.signature = signature;
  byId("settings").replaceChildren(...settings.map((each) => settingsOf(each, inputs)));
  byId("what-if").hidden = !settings.length;
  showTrial(null);
}

/** What was typed over, by source. */
function changedSettings() {
  const changes = {};
  for (const { dataset, name, value, defaultValue } of byId("settings").querySelectorAll("input")) {
    if (value.trim() !== defaultValue)
      changes[dataset.source] = { ...changes[dataset.source], [name]: value.trim() || null };
  }
  return changes;
}

function showTrial(trial, problem = "") {
  viewer.trial = trial;
  viewer.draw();
  say("trial-problem", problem);
  byId("trial").hidden = !trial;
  if (!trial) return;
  const { totals, come, go, move, view } = trial;
  const parts = Object.entries({ come: "would come", go: "would go", move: "would move" })
    .filter(([key]) => totals[key])
    .map(([key, words]) => `${whole(totals[key])} ${words}`);
  const outcome = parts.length ? parts.join(", ") : "nothing would change";
  say(
    "trial-summary",
    `${counted(totals.alerts, "alert")} in ${duration(view.end - view.start)}: ${outcome}.`,
  );
  say("trial-notes", trial.notes.map(sentence).join(" "));
  const shift = ({ before, after }) => {
    const later = after.decided - before.decided;
    return later
      ? `${duration(Math.abs(later))} ${later > 0 ? "later" : "sooner"}`
      : "dated differently";
  };
  const differences = [
    ...come.map((alert) => [alert, "would come"]),
    ...go.map((alert) => [alert, "would go"]),
    ...move.map((pair) => [pair.after, shift(pair)]),
  ].sort(([a], [b]) => b.time - a.time);
  const row = ([alert, words]) => ({
    key: `${alert.id} ${words}`,
    href: address.with(around({ start: alert.time, end: alert.decided }, AXES.date)),
    cells: [
      element("span", "when", dateAndTime(alert.time)),
      stateBadge(alert),
      element("span", "text", words),
    ],
  });
  fillList(byId("differences"), differences.map(row));
  say("paste", trial.paste);
  byId("copy").hidden = !trial.paste;
}

byId("what-if").onsubmit = async (event) => {
  event.preventDefault();
  const [region, view, changes] = [openName(), viewer.view, changedSettings()];
  byId("what-if").setAttribute("aria-busy", true);
  const [outcome] = await Promise.allSettled([post("what-if", { region, ...view, changes })]);
  byId("what-if").setAttribute("aria-busy", false);
  if (region !== openName()) return;
  if (outcome.status === "fulfilled") showTrial({ ...outcome.value, view, changes });
  else
    showTrial(
      null,
      outcome.reason instanceof Refused ? outcome.reason.message : "The daemon did not answer.",
    );
};
byId("what-if").onreset = () => showTrial(null);

// A page on plain HTTP has no `navigator.clipboard`.
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("paste"));
  notice(document.execCommand("copy") ? "Copied." : "The lines are selected, ready to copy.");
};
