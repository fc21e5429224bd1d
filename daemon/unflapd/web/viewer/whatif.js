// "What if": the span in view again, with other settings. Nothing that is live changes before Apply.
"use strict";

const SETTINGS = {
  on_after: "On after",
  off_after: "Off after",
  hold_for: "Hold for",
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
    input.name = key;
    input.defaultValue = value ?? "";
    input.placeholder = "not set";
    input.spellcheck = false;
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
  byId("settings").replaceChildren(...settings.map((source) => settingsOf(source, inputs)));
  byId("what-if").hidden = !settings.length;
  showTrial(null);
}

/** What was typed over, by source. */
function changedSettings() {
  const changes = {};
  for (const { dataset, name, value, defaultValue } of byId("settings").querySelectorAll("input")) {
    const text = value.trim();
    if (text === defaultValue) continue;
    changes[dataset.source] ??= {};
    changes[dataset.source][name] = text || null;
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
  const kinds = ["come", "go", "move"].filter((kind) => totals[kind]);
  const parts = kinds.map((kind) => `${whole(totals[kind])} would ${kind}`);
  const outcome = parts.length ? parts.join(", ") : "nothing would change";
  const total = `${counted(totals.alerts, "alert")} in ${duration(view.end - view.start)}`;
  say("trial-summary", `${capital(outcome)}. That makes ${total}.`);
  say("trial-notes", trial.notes.map(sentence).join(" "));
  const shift = ({ before, after }) => {
    const later = after.decided - before.decided;
    if (later > 0) return `${duration(later)} later`;
    if (later < 0) return `${duration(-later)} sooner`;
    return "dated differently";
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
  showOffer(trial);
  offerIfTried();
}

function sharing({ source, others, count, is_pattern: isPattern }) {
  const later = isPattern ? ", and any region that it names later" : "";
  if (!count) return isPattern ? `${source} also covers any region that it names later.` : "";
  const rest = count > others.length ? ` and ${whole(count - others.length)} more` : "";
  return `${source} also covers ${others.join(", ")}${rest}${later}. They change too.`;
}

/** How to keep the settings that were tried: Apply, or else the text to paste. */
function showOffer({ paste, obstacle, shared }) {
  say("shared", shared.map(sharing).join(" ").trim());
  say("obstacle", obstacle && `Apply is not possible: ${obstacle}.`);
  say("paste", paste);
  byId("apply").hidden = Boolean(obstacle);
  byId("reload-pasted").hidden = !obstacle || !live.config.can_reload;
  byId("by-hand").open = Boolean(obstacle);
}

function showConfig({ failure, applied, can_reload: canReload }) {
  byId("not-reloaded").hidden = !failure;
  say("reload-failure", failure && `The config was not reloaded, so the old one runs on: ${failure}`);
  byId("reload").hidden = !canReload;
  byId("applied").hidden = !applied;
  say("applied-text", applied ? `Applied to ${applied.description}` : "");
}

async function changeConfig(path, body, done) {
  if (byId("what-if").getAttribute("aria-busy") === "true") return;
  byId("what-if").setAttribute("aria-busy", true);
  const isDone = await act(path, body, done);
  byId("what-if").setAttribute("aria-busy", false);
  if (isDone) showTrial(null);
  else if (viewer.trial) byId("what-if").requestSubmit(); // its answer offers the way on
}

const reloadConfig = once(() => changeConfig("reload", {}, "The config is reloaded."));
byId("reload").onclick = reloadConfig;
byId("reload-pasted").onclick = reloadConfig;
byId("apply").onclick = once(() => {
  const { changes, version } = viewer.trial;
  changeConfig("apply", { changes, version }, "Applied. The config is saved and reloaded.");
});
byId("undo").onclick = once(() =>
  changeConfig("undo", { applied: live.config.applied.id }, "Undone. The config is as it was."),
);

/** Apply writes what was tried, so it is offered only while the form still says that. */
function offerIfTried() {
  const isTried = JSON.stringify(changedSettings()) === JSON.stringify(viewer.trial?.changes);
  byId("offer").hidden = !isTried || !viewer.trial.paste;
}
byId("what-if").oninput = offerIfTried;

byId("what-if").onsubmit = async (event) => {
  event.preventDefault();
  const region = openName();
  const { view } = viewer;
  const changes = changedSettings();
  showTrial(null); // the last answer was for other values
  byId("what-if").setAttribute("aria-busy", true);
  const [outcome] = await Promise.allSettled([post("what-if", { region, ...view, changes })]);
  byId("what-if").setAttribute("aria-busy", false);
  if (region !== openName()) return;
  if (outcome.status === "fulfilled") showTrial({ ...outcome.value, view, changes });
  else showTrial(null, whyFailed(outcome.reason));
};
byId("what-if").onreset = () => showTrial(null);

// A page on plain HTTP has no `navigator.clipboard`.
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("paste"));
  notice(document.execCommand("copy") ? "Copied." : "The lines are selected, ready to copy.");
};
