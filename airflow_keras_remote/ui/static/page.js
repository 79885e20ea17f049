"use strict";

const { runUrl, embedded } = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const ORDER = ["regressed", "failed", "missed", "accepted", "passed"];
const LISTED_RUNS = 50;

// Strings become text nodes, so no name is ever read as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

async function load(path) {
  if (embedded) return embedded[path];
  const reply = await fetch(path);
  if (!reply.ok) throw new Error(`Airflow answered ${reply.status}. Reload the page, and log in if it asks.`);
  return reply.json();
}

const colour = (name) => getComputedStyle(main).getPropertyValue(`--${name}`);
const number = (value) => (value == null ? "\u2013" : String(Number(value.toPrecision(4))));
const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const badge = (status, text = status) => element("span", { className: `status ${status}` }, text);
const tag = (text) => element("span", { className: "tag" }, text);
const checkOf = (run, metric) => run.checks.find((check) => check.metric === metric);
const row = (...cells) => element("tr", {}, cells.map((cell) => element("td", {}, cell)));
const leftOut = (path) => element("p", { className: "failed" }, `The file ${path} cannot be read, and is left out.`);

function table(headings, rows) {
  const head = element("tr", {}, headings.map((heading) => element("th", {}, heading)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, rows));
}

function tags({ labels, dimensions, rehearsal }) {
  const pairs = [...Object.entries(labels), ...Object.entries(dimensions)];
  return [...pairs.map(([name, value]) => tag(`${name}=${value}`)), rehearsal && tag("rehearsal")];
}

function statusOf(run) {
  return [badge(run.status), run.quarantined && tag("quarantined"), run.resumed && tag("resumed")];
}

function change(run, metric) {
  const check = checkOf(run, metric), value = run.metrics[metric];
  if (!check?.baseline || value == null) return "";
  const percent = (100 * (value - check.baseline)) / Math.abs(check.baseline);
  return element("span", { className: check.passed ? "faint" : "regressed" }, `${percent < 0 ? "" : "+"}${percent.toFixed(1)}%`);
}

function sparkline(trend) {
  const values = trend.filter((value) => value != null);
  const middle = (Math.min(...values) + Math.max(...values)) / 2;
  // At least a tenth of the level, so that steady noise looks steady.
  const span = Math.max(Math.max(...values) - Math.min(...values), Math.abs(middle) / 10) || 1;
  const [svg, line] = ["svg", "polyline"].map((name) => document.createElementNS("http://www.w3.org/2000/svg", name));
  line.setAttribute("points", values.map((value, i) => [(140 * i) / (values.length - 1 || 1), 13 - (22 * (value - middle)) / span]).join(" "));
  svg.setAttribute("width", 140);
  svg.setAttribute("height", 26);
  svg.append(line);
  return svg;
}

function runLink(run) {
  const href = runUrl.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(run[name]));
  const link = element("a", { href }, run.run_id);
  // Airflow's frame may not lead the window elsewhere, but a link in the window's own page may.
  if (!embedded && window !== top) {
    link.onclick = (event) => {
      event.preventDefault();
      Object.assign(top.document.createElement("a"), { href: link.href }).click();
    };
  }
  return link;
}

function showOverview({ series, unreadable, damaged = [] }) {
  const sorted = series.toSorted((a, b) => ORDER.indexOf(a.latest.status) - ORDER.indexOf(b.latest.status));
  const rows = sorted.map(({ path, series, latest, metric, trend }) =>
    row(
      statusOf(latest),
      [element("a", { href: `#${path}` }, series.benchmark), ...tags(series)],
      element("span", { className: "faint" }, metric),
      number(latest.metrics[metric]),
      change(latest, metric),
      sparkline(trend),
      latest.owner,
      when(latest.at),
    ),
  );
  const counts = ORDER.map((status) => [status, series.filter((each) => each.latest.status === status).length]);
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  filter.oninput = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const each of rows) each.hidden = !words.every((word) => each.textContent.toLowerCase().includes(word));
  };
  main.replaceChildren(
    element("header", {}, element("h1", {}, "Benchmarks"), counts.map(([status, count]) => count && badge(status, `${count} ${status}`)), filter),
    ...unreadable.map((name) => element("p", { className: "failed" }, `The store of ${name} cannot be read. Run: airflow-keras-remote doctor --conn-id ${name}`)),
    ...damaged.map(leftOut),
    rows.length
      ? table(["Status", "Series", "Metric", "Latest", "From baseline", "Trend", "Owner", "Last run"], rows)
      : element("p", { className: "faint" }, "No benchmark has run yet. Add a Benchmark(...) to a DAG, and its runs appear here."),
  );
}

function describeRun(run, seriesId) {
  const list = (items) => element("ul", {}, items);
  const regressed = run.status === "regressed";
  return [
    element("h2", {}, ...statusOf(run), " \u00b7 ", when(run.at), " \u00b7 ", runLink(run)),
    run.note && element("p", {}, run.note),
    list(run.checks.map((check) => element("li", { className: check.passed ? "" : "regressed" }, check.message))),
    element("p", { className: "faint" }, run.changes.length ? "Changed since the last good run:" : "No change since the last good run is known."),
    list(run.changes.map((text) => element("li", {}, text))),
    regressed && element("p", { className: "faint" }, "To take the latest run as the new level: ", element("code", {}, `airflow-keras-remote baseline accept ${seriesId}`)),
  ].filter(Boolean);
}

function drawChart(section, runs, metric, select) {
  const values = runs.map((run) => run.metrics[metric] ?? null);
  const checks = runs.map((run) => checkOf(run, metric));
  // The band is what would have passed, mirrored about the baseline where only one side is gated.
  const edge = (side, other) => checks.map((check) => (check?.baseline == null ? null : (check[side] ?? 2 * check.baseline - check[other])));
  const quiet = { points: { show: false }, width: 0, value: (_, value) => number(value), fill: colour("band") };
  const axis = { stroke: colour("faint"), grid: { stroke: colour("rule"), width: 1 }, ticks: { show: false } };
  const options = {
    width: section.clientWidth,
    height: 220,
    // Runs are evenly spaced, so that one slow night does not squeeze a day of reruns.
    scales: { x: { time: false, range: (_, low, high) => [low - 0.5, high + 0.5] } },
    axes: [
      { ...axis, space: 90, incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500], values: (_, ticks) => ticks.map((i) => runs[i] && new Date(runs[i].at * 1000).toLocaleDateString([], { month: "short", day: "numeric" })) },
      { ...axis, size: 70, values: (_, ticks) => ticks.map(number) },
    ],
    series: [
      { label: "Run", value: (_, i) => (runs[i] ? when(runs[i].at) : "\u2013") },
      { ...quiet, label: "Value", stroke: colour("line"), width: 1.5, fill: null, points: { size: 5, fill: colour("line") } },
      { ...quiet, label: "Baseline", stroke: colour("faint"), width: 1, dash: [4, 4], fill: null },
      { ...quiet, label: "From", fill: null },
      { ...quiet, label: "To", fill: null },
      { ...quiet, label: "Regressed", stroke: colour("regressed"), fill: null, paths: () => null, points: { show: true, size: 10, fill: colour("regressed") } },
    ],
    bands: [{ series: [4, 3], fill: colour("band") }],
  };
  const regressions = values.map((value, i) => (checks[i]?.passed === false ? value : null));
  const data = [runs.map((_, i) => i), values, checks.map((check) => check?.baseline ?? null), edge("low", "high"), edge("high", "low"), regressions];
  const chart = new uPlot(options, data, section);
  chart.over.onclick = () => select(runs[chart.cursor.idx]);
  new ResizeObserver(() => chart.setSize({ width: section.clientWidth, height: options.height })).observe(section);
}

function showSeries({ id, series }, reply) {
  const entries = reply.filter((each) => !each.damaged);
  const runs = entries.filter((entry) => entry.status !== "accepted");
  const gated = runs.flatMap((run) => run.checks.map((check) => check.metric)).reverse();
  const all = new Set(runs.flatMap((run) => Object.keys(run.metrics)));
  const metrics = [...new Set([...(runs.at(-1)?.checks ?? []).map((check) => check.metric), ...gated, ...[...all].sort()])].filter((name) => all.has(name));
  const panel = element("div", { className: "run" });
  const select = (run) => {
    if (!run) return;
    panel.replaceChildren(...describeRun(run, id));
    panel.scrollIntoView({ block: "nearest" });
  };
  // A job can log hundreds of metrics, so each chart is drawn when it is first seen.
  const watcher = new IntersectionObserver((seen) => {
    for (const { target } of seen.filter((each) => each.isIntersecting)) {
      watcher.unobserve(target);
      drawChart(target, runs, target.firstChild.textContent, select);
    }
  });
  const sections = metrics.map((metric) => element("section", {}, element("h2", {}, metric)));
  const rows = entries.slice(-LISTED_RUNS).reverse().map((run) =>
    Object.assign(row(statusOf(run), when(run.at), runLink(run), number(run.metrics[metrics[0]]), change(run, metrics[0]), run.changes.join("; ") || run.note), { onclick: () => select(run) }),
  );
  main.replaceChildren(
    element("header", {}, element("a", { href: "#" }, "\u2190 Benchmarks"), element("h1", {}, series.benchmark, ...tags(series))),
    ...reply.filter((each) => each.damaged).map((each) => leftOut(each.damaged)),
    panel,
    element("div", { className: "charts" }, sections),
    table(["Status", "Time", "Run", metrics[0] ?? "", "From baseline", "Changes"], rows),
  );
  select(entries.at(-1));
  for (const section of sections) watcher.observe(section);
}

let overview;
async function route() {
  try {
    overview ??= await load("series");
    const chosen = overview.series.find((each) => `#${each.path}` === decodeURI(location.hash));
    if (chosen) showSeries(chosen, await load(chosen.path));
    else showOverview(overview);
  } catch (error) {
    main.replaceChildren(element("p", { className: "failed" }, error.message));
  }
}

const inAirflow = !embedded && window !== top;
const dark = inAirflow ? top.document.documentElement.classList.contains("dark") : matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark", dark);
addEventListener("hashchange", route);
route();
