// `replay --html`: the viewer, on a recording that is inside the page.
"use strict";

const LISTS = {
  alert: "Alerts",
  missed: "Missed",
  false: "False",
  mismatch: "Mismatches",
  undecided: "Undecided",
};
const VERDICTS = { independent: "Frames alone", offline: "Offline", online: "Published" };
const MEASURES = {
  flips: "Flips",
  episodes: "Episodes",
  accuracy: "Accuracy",
  event_f1: "Event F1",
};

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

function measuresTable(figures) {
  const verdicts = Object.keys(VERDICTS).filter((verdict) => figures?.[verdict]);
  const known = (key) => verdicts.some((verdict) => (figures[verdict][key] ?? null) !== null);
  const keys = Object.keys(MEASURES).filter(known);
  const row = (kind, head, cells) =>
    element("tr", "", element("th", "", head), ...cells.map((cell) => element(kind, "", cell)));
  const cells = (verdict) => keys.map((key) => figures[verdict][key]?.toLocaleString("en") ?? "–");
  if (!keys.length) return [];
  return [
    row(
      "th",
      "",
      keys.map((key) => MEASURES[key]),
    ),
    ...verdicts.map((verdict) => row("td", VERDICTS[verdict], cells(verdict))),
  ];
}

function showSummary({ title, summary }) {
  document.title = `${title} · unflap replay`;
  say("title", title);
  const differing = counted(summary.mismatches, "frame");
  say(
    "verdict",
    summary.mismatches
      ? `Online differs from offline on ${differing}`
      : "Online equals offline on every frame",
  );
  const counts = [counted(summary.sequences, "sequence"), counted(summary.frames, "frame")];
  if (summary.missing) counts.push(`${whole(summary.missing)} missing`);
  if (summary.forced) counts.push(`${whole(summary.forced)} forced by the lag`);
  say("totals", counts.join(", "));
  byId("measures").replaceChildren(...measuresTable(summary));
}

class Report {
  constructor(report) {
    this.report = report;
    this.regions = new Map(report.regions.map((doc) => [doc.region, doc]));
    this.findings = new Map(report.regions.map((doc) => [doc.region, []]));
    for (const finding of report.findings) this.findings.get(finding.region).push(finding);
    const listed = (doc) =>
      eventsOf(doc, this.findings.get(doc.region))
        .filter(({ kind }) => kind === "alert" || kind === "finding")
        .map((event) => ({ ...event, doc, list: event.alert ? "alert" : event.title }));
    this.events = report.regions.flatMap(listed);
    this.limit = LISTED;
    this.viewer = new Viewer(this);
    byId("more-recent").onclick = () => {
      this.limit += 5 * LISTED;
      this.show();
    };
    byId("whole").onclick = () => address.set({ span: "", end: "" });
    addEventListener("hashchange", () => this.show());
  }

  get doc() {
    return this.regions.get(address.get("region")) ?? this.events[0]?.doc ?? this.report.regions[0];
  }

  bounds() {
    const { start } = this.doc;
    const end = Math.max(this.doc.end, start + 1);
    return { start, end, usual: end - start };
  }

  /** On one scale with those of the alerts around it, or an empty room would look full of noise. */
  async picture(id) {
    const { pictures } = this.report;
    const at = this.doc.alerts.findIndex((alert) => alert.id === id);
    const near = this.doc.alerts.slice(Math.max(at - 4, 0), at + 5);
    return drawPicture(
      pictures[id],
      extent(near.map((alert) => pictures[alert.id]?.values ?? null)),
    );
  }

  actions = () => [];

  show() {
    const wanted = address.get("search").trim().toLowerCase();
    const matches = (doc) => doc.region.toLowerCase().includes(wanted);
    this.listRegions(this.report.regions.filter(matches), wanted);
    this.listEvents(this.events.filter(({ doc }) => matches(doc)));
    const { doc } = this;
    byId("region").hidden = !doc;
    if (!doc) return;
    say("name", doc.region);
    byId("region-measures").replaceChildren(
      ...(this.regions.size > 1 ? measuresTable(this.report.summary.regions?.[doc.region]) : []),
    );
    this.viewer.show(doc, this.findings.get(doc.region));
  }

  /** An exact match comes first, and then the regions in which the most went wrong or happened. */
  listRegions(docs, wanted) {
    const exact = (doc) => doc.region.toLowerCase() === wanted;
    const findings = (doc) => this.findings.get(doc.region).length;
    docs.sort(
      (a, b) =>
        exact(b) - exact(a) || findings(b) - findings(a) || b.alerts.length - a.alerts.length,
    );
    const row = (doc) => ({
      key: doc.region,
      href: regionLink(doc.region),
      current: doc === this.doc,
      cells: [
        element("span", "name", doc.region),
        findings(doc) && tag(`${whole(findings(doc))} to check`, "bad"),
        element("span", "figure", counted(doc.totals.alerts, "alert")),
      ],
    });
    fillList(byId("regions"), docs.slice(0, LISTED).map(row));
    const more =
      docs.length > LISTED
        ? `Showing ${LISTED} of ${whole(docs.length)}. Search to find the others.`
        : "";
    say("more", docs.length ? more : "No region matches.");
  }

  listEvents(events) {
    const inList = (list) => events.filter((event) => event.list === list);
    const tabs = Object.entries(LISTS).map(([list, words]) => [list, words, inList(list).length]);
    const chosen = address.get("list") || "alert";
    const offered = tabs.filter(([list, , count]) => count || list === "alert");
    fillTabs(byId("lists"), offered, chosen, (list) => address.set({ list }));
    const row = (event) => {
      const { doc, key, start } = event;
      const axis = axisOf(doc);
      return {
        key: `${doc.region} ${key}`,
        href: regionLink(doc.region, {
          pick: key,
          ...around({ start, end: event.until ?? event.end }, axis),
        }),
        current: doc === this.doc && key === address.get("pick"),
        cells: recentCells(doc.region, eventBadge(event), axis.at(start), event.text),
      };
    };
    const listed = inList(chosen);
    fillList(byId("recent"), listed.slice(0, this.limit).map(row));
    byId("more-recent").hidden = listed.length <= this.limit;
    say("quiet", listed.length ? "" : "None.");
  }
}

unpack().then((report) => {
  showSummary(report);
  new Report(report).show();
});
