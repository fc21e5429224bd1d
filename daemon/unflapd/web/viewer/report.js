// `replay --html`: the viewer, on a recording that is inside the page.
"use strict";

const LISTS = {
  missed: "Missed",
  false: "False",
  early: "Ended early",
  unended: "Never ended",
  "not mended": "Not mended",
  "would come": "Would come",
  "would go": "Would go",
  "would move": "Would move",
  mismatch: "Mismatches",
  alert: "Alerts",
  mended: "Mended",
  refused: "Refused",
  undecided: "Undecided",
};
const VERDICTS = { independent: "Readings alone", offline: "Offline pass", online: "Replayed" };
const MEASURES = {
  flips: "Flips",
  episodes: "Episodes",
  accuracy: "Accuracy",
  event_f1: "Event F1",
};

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(unpacked).json();
}

/** In the history, accuracy would only say how like the published alerts they are. */
function measuresTable(figures, isHistory) {
  const differs = (verdict) => verdict !== "offline" || figures.mismatches;
  const verdicts = Object.keys(VERDICTS).filter(differs);
  const isJudged = figures.online.accuracy !== null && !isHistory;
  const keys = isJudged ? Object.keys(MEASURES) : ["flips", "episodes"];
  const row = (kind, head, cells) =>
    element("tr", "", element("th", "", head), ...cells.map((cell) => element(kind, "", cell)));
  const cells = (verdict) => keys.map((key) => figures[verdict][key].toLocaleString("en"));
  const headings = keys.map((key) => MEASURES[key]);
  const rows = verdicts.map((verdict) => row("td", VERDICTS[verdict], cells(verdict)));
  return [row("th", "", headings), ...rows];
}

function showSummary({ title, headline, flawed, details, check, notes, summary }) {
  document.title = `${title} · unflap replay`;
  say("title", title);
  say("verdict", headline);
  byId("verdict").classList.toggle("problem", flawed);
  const paragraphs = (texts) => texts.map((text) => element("p", "", text));
  fill(byId("outcome"), element("div", "about", ...paragraphs(details)));
  byId("measures").replaceChildren(...measuresTable(summary, summary.covered));
  const checked = element("p", summary.mismatches ? "problem" : "", check);
  fill(byId("totals"), element("div", "about", checked, ...paragraphs(notes)));
}

/** Entries are the rows of the lists. Their `key` is that of the same event on the timeline. */
function findingEntry(finding) {
  const { kind, region, start, end, count } = finding;
  const text = kind === "refused" ? refusalText(finding) : finding.reason;
  const badge = () => tag(kind, kind === "mended" ? "" : "bad");
  return { list: kind, region, key: `${kind}@${start}`, start, end, count, text, badge };
}

function alertEntries(doc) {
  const alerts = eventsOf(doc).filter((event) => event.alert);
  return alerts.map((event) => ({
    ...event,
    list: "alert",
    region: doc.region,
    end: event.until,
    count: 1,
    badge: () => eventBadge(event),
  }));
}

class Report {
  constructor(report) {
    this.report = report;
    this.regions = new Map(report.regions.map((doc) => [doc.region, doc]));
    this.totals = new Map(Object.entries(report.totals));
    this.findings = new Map(report.regions.map((doc) => [doc.region, []]));
    for (const doc of report.regions) {
      this.totals.set(doc.region, { ...this.totals.get(doc.region), alert: doc.totals.alerts });
    }
    for (const finding of report.findings) {
      if (finding.kind !== "refused") this.findings.get(finding.region)?.push(finding);
    }
    this.entries = [...report.findings.map(findingEntry), ...report.regions.flatMap(alertEntries)];
    this.limit = LISTED;
    this.viewer = new Viewer(this);
    byId("more-recent").onclick = () => {
      this.limit += 5 * LISTED;
      this.show();
    };
    byId("whole").onclick = () => address.set({ span: "", end: "" });
    addEventListener("hashchange", () => this.show());
  }

  /** Until one is chosen, the region of the first row in the list that matters most. */
  get doc() {
    this.opening ??= this.openingRegion();
    return this.regions.get(address.get("region")) ?? this.opening;
  }

  openingRegion() {
    for (const list of Object.keys(LISTS)) {
      const first = this.entries.find((entry) => entry.list === list);
      if (this.regions.has(first?.region)) return this.regions.get(first.region);
    }
    return this.report.regions[0];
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
    const range = extent(near.map((alert) => pictures[alert.id]?.values ?? null));
    return drawPicture(pictures[id], range);
  }

  actions = () => [];

  show() {
    const wanted = address.get("search").trim().toLowerCase();
    const matches = (region) => region.toLowerCase().includes(wanted);
    const docs = this.report.regions.filter((doc) => matches(doc.region));
    this.listRegions(docs, wanted);
    this.listEntries(matches);
    const { doc } = this;
    byId("region").hidden = !doc;
    if (!doc) return;
    say("name", doc.region);
    const { regions, covered } = this.report.summary;
    const measures = this.regions.size > 1 ? measuresTable(regions[doc.region], covered) : [];
    byId("region-measures").replaceChildren(...measures);
    this.viewer.show(doc, this.findings.get(doc.region));
  }

  /** An exact match comes first, and then the regions in which the most went wrong or happened. */
  listRegions(docs, wanted) {
    const exact = (doc) => doc.region.toLowerCase() === wanted;
    const findings = (doc) => {
      const { alert, mended, ...toCheck } = this.totals.get(doc.region);
      return sum(Object.values(toCheck));
    };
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
    let more = "";
    if (!docs.length) more = "No region matches.";
    else if (docs.length > LISTED) {
      more = `Showing ${LISTED} of ${whole(docs.length)}. Search to find the others.`;
    }
    say("more", more);
  }

  /** The tabs count all that there is, whatever the file has room for. */
  listEntries(matches) {
    const totals = [...this.totals].filter(([region]) => matches(region));
    const total = (list) => sum(totals.map(([, counts]) => counts[list] ?? 0));
    const tabs = Object.entries(LISTS)
      .map(([list, words]) => [list, words, total(list)])
      .filter(([list, , count]) => count || list === "alert");
    const [chosen] = tabs.find(([list]) => list === address.get("list")) ?? tabs[0];
    fillTabs(byId("lists"), tabs, chosen, (list) => address.set({ list }));

    const entries = this.entries.filter(({ list, region }) => list === chosen && matches(region));
    const rows = entries.slice(0, this.limit).map((entry, index) => this.row(entry, index));
    fillList(byId("recent"), rows);
    byId("more-recent").hidden = entries.length <= this.limit;
    const held = sum(entries.map((entry) => entry.count));
    let note = "";
    if (!entries.length) note = "None.";
    else if (held < total(chosen)) {
      note = `This file has room for ${whole(held)} of the ${whole(total(chosen))}.`;
    }
    say("quiet", note);
  }

  /** A region of which the replay has no readings has no timeline to go to. */
  row(entry, index) {
    const { list, region, key, start, text, badge } = entry;
    const doc = this.regions.get(region);
    const axis = axisOf(doc ?? this.report.regions[0]);
    return {
      key: `${list} ${index}`,
      href: doc ? regionLink(region, { pick: key, ...around(entry, axis) }) : address.with({}),
      current: doc === this.doc && key === address.get("pick"),
      cells: recentCells(region || "no region", badge(), axis.at(start), text),
    };
  }
}

unpack().then((report) => {
  showSummary(report);
  new Report(report).show();
});
