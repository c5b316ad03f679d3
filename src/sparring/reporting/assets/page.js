"use strict";
// Text from runs enters the page only as text nodes, or escaped for Plotly's labels.

const runs = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#3b6fe0", "#e8833a", "#1fa37a", "#d64f6b", "#8a63d2", "#b8962e", "#2ea7c4", "#7b8798"];
const MOST_LISTED = 400;
const TURN_SHARES = {
  right_calls: "right calls", right_silences: "right silences",
  unasked_writes: "unasked writes", invented_values: "invented values",
};

const byId = (id) => document.getElementById(id);
const colour = (index) => COLOURS[index % COLOURS.length];
const percent = (share) => `${Math.round(100 * share)}%`;
const fine = (share) => `${(100 * share).toFixed(1)}%`;
const count = (number) => number.toLocaleString("en");
const label = (text) => String(text).replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const distinct = (values) => [...new Set(values)];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}
const styled = (tag, className, ...children) => element(tag, { className }, ...children);
const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));

function showScores(run) {
  const [done, planned] = run.steps;
  const time = run.seconds === null ? "not finished" : `${(run.seconds / 60).toFixed(1)} minutes`;
  byId("facts").textContent =
    `${run.model} · ${done} of ${planned} steps · ${count(run.rollouts)} rollouts · ${time}`;
  byId("scores-title").textContent = run.held_out ? "Held-out success" : "Success on the training tasks";
  byId("scores").replaceChildren(...run.scores.map((score) => {
    const [low, high] = score.interval;
    const range = element("i", { style: `left:${100 * low}%;width:${100 * (high - low)}%` });
    return styled("div", "card",
      styled("span", "muted", score.stage),
      element("b", {}, percent(score.success)),
      styled("div", "range", range),
      styled("small", "muted", `${percent(low)} to ${percent(high)}, on ${count(score.tasks)} tasks`),
      Object.entries(TURN_SHARES).map(([key, name]) => typeof score[key] === "number" &&
        styled("small", "muted kind", `${name}: ${fine(score[key])} of ${count(score.turns[key])}`)),
      "tier" in score && styled("small", "muted kind",
        `wrong calls ${fine(score.tier)}, violations ${fine(score.vr)}, refusals ${fine(score.refusals)}`),
      Object.entries({ ...score.by_kind, ...score.by_family }).map(([kind, one]) =>
        styled("small", "muted kind", `${kind}: ${percent(one.success)}, progress ${percent(one.progress)}`)));
  }));
  const checked = run.validation.map((score) => `${percent(score.success)} at step ${score.step}`);
  byId("scores-note").textContent =
    "Ranges are 95% intervals over tasks." + (checked.length ? ` Validation: ${checked.join(", ")}.` : "");
}

function showAllRuns() {
  const stages = distinct(runs.flatMap((run) => run.scores.map((score) => score.stage)));
  const cell = (score) =>
    score ? `${percent(score.success)} (${score.interval.map(percent).join(" to ")})` : "";
  byId("ranking").append(element("table", {},
    row("th", ["Run", ...stages]),
    runs.map((run) => row("td", [run.name, ...stages.map((s) => cell(run.scores.find((x) => x.stage === s)))]))));
  byId("legend").append(...runs.map((run, index) =>
    element("span", {}, element("span", { style: `color:${colour(index)}` }, "● "), run.name)));
  byId("run").append(...runs.map((run, index) => element("option", { value: index }, run.name)));
  byId("run").addEventListener("change", (event) => show(runs[event.target.value]));
  byId("ranking").hidden = byId("run-choice").hidden = false;
}

function lineTraces(title) {
  return runs.flatMap((run, index) => {
    const series = run.charts.find((chart) => chart.title === title)?.series[0];
    if (!series) return [];
    const { x, y, band } = series;
    const line = {
      x, y, name: runs.length > 1 ? label(run.name) : "", hovertemplate: "%{y:.2f}",
      mode: x.length > 1 ? "lines" : "markers", line: { color: colour(index), width: 2 },
    };
    if (!band) return [line];
    const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
    const fillcolor = colour(index) + (runs.length > 2 ? "10" : "26");
    return [
      { ...edge, y: band.map(([low]) => low) },
      { ...edge, y: band.map(([, high]) => high), fill: "tonexty", fillcolor },
      line,
    ];
  });
}

function barTraces(chart) {
  return chart.series.map(({ name, x, y }, index) => ({
    type: "bar", name: label(name), marker: { color: colour(index), line: { width: 0 } },
    ...(chart.kind === "bars"
      ? { orientation: "h", x: y, y: x.map(label) }
      : { x, y, hovertemplate: "%{y:.2f}" }),
  }));
}

function draw(plot, chart) {
  const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  const axis = { gridcolor: theme("--line"), zeroline: false, automargin: true, fixedrange: true, ticklabelstandoff: 5 };
  const sideways = chart.kind === "bars";
  const range = chart.share ? { range: [0, 1.02], tickformat: ".0%" } : { rangemode: "tozero" };
  const fewSteps = Math.max(...runs.map((run) => run.steps[0])) < 8 ? { dtick: 1 } : {};
  Plotly.newPlot(plot, chart.kind === "lines" ? lineTraces(chart.title) : barTraces(chart), {
    margin: { l: 8, r: 8, t: 10, b: 8 },
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 11, color: theme("--muted") },
    hovermode: sideways ? "y unified" : "x unified", hoverlabel: { bgcolor: theme("--card") },
    barmode: "relative", bargap: 0.15,
    showlegend: chart.kind !== "lines",
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: sideways ? axis : { ...axis, ...fewSteps, showgrid: false, title: { text: "step", standoff: 4 } },
    yaxis: sideways ? { ...axis, type: "category", autorange: "reversed", dtick: 1 } : { ...axis, ...range },
  }, { displayModeBar: false, responsive: true });
}

function showCharts(run) {
  const holder = byId("charts");
  holder.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  const charts = run.charts.filter((chart) => chart.series.length);
  const plots = charts.map((chart) => styled("div", `plot ${chart.kind}`));
  holder.replaceChildren(...charts.map((chart, index) => {
    const whose = runs.length > 1 && chart.kind !== "lines" ? `: ${run.name}` : "";
    return styled("div", "card", element("h3", {}, chart.title + whose), styled("p", "muted", chart.note), plots[index]);
  }));
  if (!charts.length) holder.append(styled("p", "muted", "No step has finished yet."));
  charts.forEach((chart, index) => draw(plots[index], chart));
}

function transcript(episode, copies) {
  const parts = Object.entries(episode.parts).map(([name, part]) => `${name} ${part.toFixed(2)}`);
  const reward = episode.reward === null ? "not scored" : `reward ${episode.reward.toFixed(2)}`;
  const rollouts = copies > 1 ? `${copies} equal rollouts` : "1 rollout";
  return styled("article", "card",
    element("h3", {},
      element("span", {}, episode.stage ?? (episode.origin === "base" ? rollouts : episode.origin)),
      styled("span", episode.success ? "good" : "bad", episode.success ? "✓ passes" : "✗ fails")),
    styled("p", "muted", `${reward}${parts.length > 1 ? ` (${parts.join(", ")})` : ""} · ${episode.stop}`),
    episode.messages.map(({ role, text, wrong, fault }) =>
      styled("div", `message ${role}${wrong ? " wrong" : ""}${fault ? " fault" : ""}`,
        wrong && element("small", {}, `First wrong call: ${wrong}`), text || "(empty)")),
    distinct(episode.misses).map((miss) => styled("p", "bad", `Miss: ${miss}`)),
    episode.invented.map((value) => styled("p", "bad", `From nowhere: ${value}`)),
    episode.unmet.map((criterion) => styled("div", "message fault", `Not met: ${criterion}`)),
    episode.broken.map((rule) => styled("div", "message fault", `Breaks the rule: ${rule}`)),
    episode.error && styled("div", "message fault", episode.error));
}

function detail(group) {
  const alike = new Map();
  for (const episode of group.episodes) {
    const key = JSON.stringify(episode);
    alike.set(key, [episode, (alike.get(key)?.[1] ?? 0) + 1]);
  }
  return [
    styled("p", "wanted", styled("span", "muted", "Wanted"), group.wanted.map((text) => element("code", {}, text))),
    styled("div", "rollouts", [...alike.values()].map(([episode, copies]) => transcript(episode, copies))),
  ];
}

function caption(group) {
  const marks = group.episodes.filter((episode) => episode.origin === "base")
    .map((episode) => styled("span", episode.success ? "good" : "bad", episode.success ? "✓" : "✗"));
  return [group.prompt, group.step === undefined ? group.task : `step ${group.step} · ${group.task}`, marks];
}

// How a browser lists, searches and shows one kind of thing.
const GROUPS = { caption, detail, messages: (group) => group.episodes.flatMap((episode) => episode.messages) };
const SIDE_BY_SIDE = {
  caption: (item) => [item.prompt, item.place, Object.values(item.tags).at(-1)],
  messages: (item) => [{ text: item.place }, ...Object.values(item.sides).flat()],
  detail: (item) => [styled("div", "rollouts", Object.entries(item.sides).map(([title, messages]) =>
    styled("article", "card", element("h3", {}, title),
      messages.map(({ role, text }) => styled("div", `message ${role}`, text)))))],
};

function listEntry(group, view, select) {
  const [prompt, place, marks] = view.caption(group);
  const button = element("button", { onclick: () => select(group, button) },
    styled("span", "prompt", prompt),
    element("small", {}, styled("span", "muted", place), element("span", {}, marks)));
  return element("li", {}, button);
}

function menu(all, values, name, test) {
  return new Map([[all, () => true], ...distinct(values).map((value) => [name(value), (g) => test(g, value)])]);
}

// Each menu maps its options' names to tests of a group.
function showBrowser(section, groups, menus, view = GROUPS) {
  const [filters, list, shown] = [".filters", ".list", ".detail"].map((part) => section.querySelector(part));
  const search = element("input", { type: "search", placeholder: "Search tasks, calls and results", ariaLabel: "Search" });
  const selects = Object.entries(menus).map(([name, options]) =>
    element("select", { ariaLabel: name }, [...options.keys()].map((option) => element("option", {}, option))));
  const found = styled("span", "muted");
  const texts = new Map(groups.map((group) => [group,
    [group.task, ...view.messages(group).map((message) => message.text)].join("\n").toLowerCase()]));

  function select(group, button) {
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    shown.replaceChildren(...view.detail(group));
  }
  function filter() {
    const tests = Object.values(menus).map((options, index) => [...options.values()][selects[index].selectedIndex]);
    const words = search.value.toLowerCase();
    const kept = groups.filter((group) => texts.get(group).includes(words) && tests.every((test) => test(group)));
    const cut = kept.length > MOST_LISTED ? `, the first ${MOST_LISTED} listed` : "";
    found.textContent = `${count(kept.length)} of ${count(groups.length)}${cut}`;
    list.replaceChildren(...kept.slice(0, MOST_LISTED).map((group) => listEntry(group, view, select)));
    shown.replaceChildren(styled("p", "muted", "Nothing matches."));
    list.querySelector("button")?.click();
  }
  filters.replaceChildren(search, ...selects, found);
  filters.oninput = filter;
  section.hidden = !groups.length;
  filter();
}

function showEpisodes(run) {
  const own = (group) => group.episodes.filter((episode) => episode.origin === "base");
  const passes = (group) => own(group).filter((episode) => episode.success).length;
  const wrongCalls = (group) => group.episodes.flatMap((e) => e.messages.flatMap((m) => m.wrong ?? []));
  const stops = (group) => group.episodes.map((episode) => episode.stop);
  const broken = (group) => group.episodes.flatMap((episode) => episode.broken);
  const byRule = (groups) => groups.some((g) => broken(g).length) &&
    { Rule: menu("Any rule", groups.flatMap(broken).sort(), (r) => `Breaks: ${r}`, (g, r) => broken(g).includes(r)) };
  const sampled = run.groups.flatMap((group) => group.episodes).filter((e) => e.origin !== "expert").length;
  byId("sampling").textContent = sampled < run.rollouts
    ? `A sample of ${count(sampled)} of the ${count(run.rollouts)} training episodes: whole groups, spread evenly over the run.`
    : `All ${count(sampled)} training episodes, by group.`;
  showBrowser(byId("groups"), run.groups, {
    Outcome: new Map([
      ["Any outcome", () => true],
      ["Some pass, some fail", (g) => passes(g) > 0 && passes(g) < own(g).length],
      ["All fail", (g) => passes(g) === 0],
      ["All pass", (g) => passes(g) === own(g).length],
    ]),
    Step: menu("Any step", run.groups.map((g) => g.step), (s) => `Step ${s}`, (g, s) => g.step === s),
    Stop: menu("Any stop", run.groups.flatMap(stops), String, (g, s) => stops(g).includes(s)),
    "Wrong call": menu("Any call", run.groups.flatMap(wrongCalls).sort(), (t) => `Wrong: ${t}`, (g, t) => wrongCalls(g).includes(t)),
    ...byRule(run.groups),
  });
  const [earlier, last] = [(g) => g.episodes.at(-2)?.success, (g) => g.episodes.at(-1).success];
  const lastMisses = (group) => group.episodes.at(-1).misses;
  showBrowser(byId("pairs"), run.pairs, {
    Change: new Map([
      ["Any change", () => true],
      ["Fixed by the last stage", (g) => !earlier(g) && last(g)],
      ["Broken by the last stage", (g) => earlier(g) && !last(g)],
      ["Still failing", (g) => !last(g)],
    ]),
    Miss: menu("Any miss", run.pairs.flatMap(lastMisses).sort(), (m) => `Miss: ${m}`, (g, m) => lastMisses(g).includes(m)),
    ...byRule(run.pairs),
  });
}

// A method's table or gallery.
function panel({ title, note, columns, rows, items }) {
  const section = element("section", { id: `panel-${title.toLowerCase()}` },
    element("h2", {}, title), styled("p", "muted", note));
  if (rows) {
    section.append(styled("div", "card scroll", element("table", {}, row("th", columns), rows.map((cells) => row("td", cells)))));
    section.hidden = !rows.length;
    return section;
  }
  section.append(styled("div", "filters"), styled("div", "browser", styled("ol", "list card"), styled("div", "detail")));
  const menus = Object.keys(items[0]?.tags ?? {}).map((tag) =>
    [tag, menu(`Any ${tag.toLowerCase()}`, items.map((item) => item.tags[tag]), String, (item, one) => item.tags[tag] === one)]);
  showBrowser(section, items, Object.fromEntries(menus), SIDE_BY_SIDE);
  return section;
}

function show(run) {
  showScores(run);
  showCharts(run);
  showEpisodes(run);
  byId("panels").replaceChildren(...run.sections.map(panel));
}

if (runs.length > 1) showAllRuns();
show(runs[0]);
