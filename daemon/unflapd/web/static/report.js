// The replay report.

const PIECE = 800; // frames; a longer sequence goes on in the next card
const SHORT = 40; // frames that fit in a narrow card
const PAGE = 60; // cards

const { labels, summary, sequences } = JSON.parse(byId("data").textContent);
const labelled = summary.truth.flips !== null;
const TITLES = { truth: "Truth", independent: "Frames alone", offline: "Offline", online: "Online" };
if (!labelled) delete TITLES.truth;

const pieces = sequences.flatMap((sequence) => {
  const count = Math.ceil(sequence.online.length / PIECE);
  const room = Math.ceil(sequence.online.length / count);
  return Array.from({ length: count }, (_, index) => {
    const from = index * room;
    const piece = { region: sequence.region, start: sequence.start + from, room };
    for (const name in TITLES) piece[name] = sequence[name].slice(from, from + room);
    piece.forced = () => sequence.forced.map((at) => at - from);
    return piece;
  });
});
const view = { search: "", rival: "", count: PAGE };

/** The frames at which online differs from a rival. */
const differences = (piece, rival) =>
  piece[rival].flatMap((label, at) => (label >= 0 && label !== piece.online[at] ? [at] : []));

function card(piece) {
  const { start, room, online } = piece;
  const marks = { forced: piece.forced(), differs: differences(piece, "offline") };
  const strips = Object.entries(TITLES).flatMap(([name, title]) =>
    strip(title, piece[name], { labels, start, room }, ...(name === "online" ? [marks, "own"] : [])));
  const ends = axis(`frame ${whole(start)}`, whole(start + online.length - 1));
  return element(
    "section",
    room > SHORT ? "card long" : "card",
    element("h2", "", piece.region),
    element("div", "timeline", ...strips, ends),
  );
}

function showPieces(settings) {
  Object.assign(view, { count: PAGE }, settings);
  const named = pieces.filter((piece) => piece.region.toLowerCase().includes(view.search));
  const differing = (rival) => named.filter((piece) => !rival || differences(piece, rival).length);
  for (const tab of byId("rivals").children) {
    tab.hidden = tab.value === "truth" && !labelled;
    if (!tab.hidden) tab.lastChild.textContent = whole(differing(tab.value).length);
  }
  const chosen = differing(view.rival);
  byId("pieces").replaceChildren(...chosen.slice(0, view.count).map(card));
  byId("more").hidden = chosen.length <= view.count;
  byId("more").textContent = `Show more (${whole(chosen.length - view.count)} left)`;
}

function showSummary() {
  byId("verdict").textContent = summary.mismatches
    ? `Online differs from offline on ${counted(summary.mismatches, "frame")}`
    : "Online equals offline on every frame";
  byId("verdict").classList.toggle("bad", summary.mismatches > 0);
  byId("totals").textContent =
    `${counted(summary.sequences, "sequence")}, ${counted(summary.frames, "frame")}. ` +
    `Decisions waited ${summary.mean_delay} frames on average and ${summary.max_delay} at most; ` +
    `the lag forced ${whole(summary.forced)}.`;

  const shares = labelled ? { accuracy: "Accuracy", event_f1: "Event F1" } : {};
  const columns = Object.entries({ flips: "Flips", episodes: "Episodes", ...shares });
  byId("columns").append(...columns.map(([, title]) => element("th", "figure", title)));
  for (const [name, title] of Object.entries(TITLES)) {
    const cells = columns.map(([key]) => {
      const figure = summary[name][key] ?? null;
      const text = figure === null ? "–" : key in shares ? figure.toFixed(4) : whole(figure);
      return element("td", "figure", text);
    });
    byId("measures").append(element("tr", "", element("td", "", title), ...cells));
  }
}

showSummary();
byId("legend").append(
  legend(labels, { forced: "forced by the lag", differs: "differs from offline", missing: "unlabelled" }),
);
byId("search").oninput = ({ target }) => showPieces({ search: target.value.toLowerCase() });
onChoice(byId("rivals"), (rival) => showPieces({ rival }));
byId("more").onclick = () => showPieces({ count: view.count + PAGE });
showPieces();
