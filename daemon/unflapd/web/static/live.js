// The overview, and the stream that feeds the page.
"use strict";

const RETRY = 1000; // milliseconds
const GRACE = 5000; // beyond the pause that the daemon announced
const HOLD = 3000; // for which rows stay put after the pointer has moved over them
const wide = matchMedia("(min-width: 1100px)");

const view = { search: "", group: "", region: "", paused: false };
let stream, timer, lastHeard, lastMove;

const regionLink = (name) => `#${new URLSearchParams({ region: name })}`;

function say(id, text) {
  byId(id).hidden = !text;
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/**
 * Make a table's rows match `items`. Rows are kept from one update to the next, and stay where
 * they are under the pointer or the keyboard's focus, so that a click lands where it was aimed.
 */
function fillRows(body, items, key, make, update, fresh) {
  const rows = new Map([...body.children].map((row) => [row.dataset.key, row]));
  const pointed = body.matches(":hover") && Date.now() - lastMove < HOLD;
  const held = !fresh && (pointed || body.querySelector(":focus-visible"));
  items.forEach((item, index) => {
    const row = rows.get(key(item)) ?? make(item);
    rows.delete((row.dataset.key = key(item)));
    update(row, item);
    if (held ? !row.parentNode : body.children[index] !== row) {
      body.insertBefore(row, held ? null : body.children[index]);
    }
  });
  for (const row of rows.values()) row.remove();
}

function linkCell(name) {
  const link = element("a", "", name);
  link.href = regionLink(name);
  link.title = name;
  return element("td", "", link);
}

function regionRow({ name }) {
  const cells = ["", "figure", "figure rate-column", "figure"].map((kind) => element("td", kind));
  return element("tr", "", linkCell(name), ...cells);
}

function updateRow(row, region, now) {
  const [, state, since, rate, suppressed] = row.children;
  row.setAttribute("aria-current", region.name === view.region);
  state.replaceChildren(stateBadge(region));
  since.textContent = region.state && region.online ? duration(now - region.since) : "–";
  rate.textContent = frameRate(region.rate);
  suppressed.textContent = whole(region.suppressed);
}

function alertRow(alert) {
  const wait = alert.delay ? `after ${counted(alert.delay, "frame")}` : "at once";
  return element(
    "tr",
    "",
    element("td", "time-column", clockTime(alert.time)),
    linkCell(alert.region),
    element("td", "state-column", stateBadge(alert)),
    element("td", "figure delay-column", alert.forced ? "forced by the lag" : wait),
  );
}

function showOverview(overview, fresh) {
  const { regions, counts, alerts, now, rejected } = overview;
  const update = (row, region) => updateRow(row, region, now);
  fillRows(byId("regions"), regions, (region) => region.name, regionRow, update, fresh);
  fillRows(byId("alerts"), alerts, (alert) => alert.id, alertRow, () => {}, fresh);

  const matching = (group) => counts[group] ?? sum(Object.values(counts));
  for (const tab of byId("groups").children) tab.lastChild.textContent = whole(matching(tab.value));
  let more = "";
  if (!overview.total) more = `No frames yet. Listening on ${overview.topics.join(", ")}`;
  else if (!regions.length) more = "No region matches.";
  else if (regions.length < matching(view.group)) {
    more = `Showing ${regions.length} of ${whole(matching(view.group))}. Search to find the others.`;
  }
  say("more", more);
  const refusals = `${counted(overview.refusals, "message")} refused.`;
  say("refused", rejected ? `${refusals} The last, on ${rejected.topic}: ${rejected.reason}` : "");
  byId("list").hidden = !regions.length;
  byId("quiet").hidden = alerts.length > 0;
  document.title = counts.active ? `(${whole(counts.active)}) unflap` : "unflap";

  if (!view.region && wide.matches && regions.length) {
    view.region = regions[0].name;
    connect();
  }
}

function showLink(words, problem) {
  say("link", words);
  say("banner", problem);
  byId("link").classList.toggle("live", !problem);
  document.body.classList.toggle("lost", words === "Disconnected");
}

function receive({ overview, problems, region, pause }, fresh) {
  lastHeard = Date.now() / 1000;
  wait(lose, 1000 * pause + GRACE);
  if (overview) {
    if (problems.length) showLink("Not decoding", `The daemon is up, but: ${problems.join("; ")}.`);
    else showLink("Live", "");
    showOverview(overview, fresh);
  }
  if (region === undefined || view.paused) return;
  say("absent", region ? "" : `There is no region named “${view.region}”.`);
  byId("region").hidden = !region;
  byId("alert").hidden = !region?.alert;
  if (!region) return;
  showRegion(region);
  // The open region comes more often than the list, and the two must not disagree.
  const row = byId("regions").querySelector("[aria-current=true]");
  if (row) updateRow(row, region, region.now);
}

function wait(action, milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(action, milliseconds);
}

function lose() {
  stream.close();
  const age = lastHeard ? ` What is shown is from ${clockTime(lastHeard)}.` : "";
  showLink("Disconnected", `Lost the daemon; trying again.${age}`);
  wait(connect, RETRY);
}

function connect() {
  stream?.close();
  clearTimeout(timer);
  if (document.hidden) return; // a tab that nobody sees costs the daemon nothing
  const { search, group, region } = view;
  let heard = 0;
  stream = new EventSource(`events?${new URLSearchParams({ search, group, region })}`);
  stream.onmessage = (message) => receive(JSON.parse(message.data), !heard++);
  stream.onerror = lose;
  wait(lose, GRACE);
}

function setPaused(paused) {
  byId("pause").setAttribute("aria-pressed", (view.paused = paused));
  byId("pause").textContent = paused ? "Resume" : "Pause";
}

function navigate() {
  view.region = new URLSearchParams(location.hash.slice(1)).get("region") ?? "";
  document.body.classList.toggle("chosen", view.region !== "");
  if (!wide.matches) {
    byId("region").hidden = byId("alert").hidden = true;
    scrollTo(0, 0);
  }
  setPaused(false);
  connect();
}

function change(settings) {
  Object.assign(view, settings);
  connect();
}

for (const body of [byId("regions"), byId("alerts")]) {
  body.onpointermove = () => (lastMove = Date.now());
  body.onclick = ({ target }) => {
    if (!target.closest("a")) target.closest("tr")?.querySelector("a").click();
  };
}
byId("search").oninput = ({ target }) => change({ search: target.value });
onChoice(byId("groups"), (group) => change({ group }));
byId("pause").onclick = () => setPaused(!view.paused);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", connect);
navigate();
