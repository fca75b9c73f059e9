// Past runs: the trend of their durations, and their list.

const TREND_RUNS = 90;

// The median of the ten earlier runs of the same kind that succeeded, if there are three.
function usual(run, runs) {
  const earlier = runs.filter(
    (one) => one.id < run.id && one.status.startsWith("SUCCEEDED") && kind(one) === kind(run),
  );
  const times = earlier
    .slice(0, 10)
    .map((one) => one.seconds)
    .sort((a, b) => a - b);
  return times.length < 3 ? null : times[times.length >> 1];
}

function trend(runs, chosen) {
  const from = Math.max(Math.min(runs.indexOf(chosen) - TREND_RUNS / 2, runs.length - TREND_RUNS), 0);
  const shown = runs.slice(from, from + TREND_RUNS).reverse();
  const times = shown.map((run) => run.seconds ?? 0).sort((a, b) => a - b);
  // One long initial load must not flatten the nights after it.
  const top = Math.min(times.at(-1), 3 * times[Math.floor(times.length * 0.9)]) || times.at(-1) || 1;
  const bars = shown.map((run) =>
    h(
      `a.${tone(run.status)}${run === chosen ? ".chosen" : ""}`,
      { href: `#${run.id}`, tabindex: -1, title: `Run ${run.id} · ${wording(run.status)} · ${duration(run.seconds)}` },
      h("i", { style: { height: `${Math.min((100 * run.seconds) / top, 100)}%` } }),
    ),
  );
  return [
    h("div.axis", h("span", "Duration"), h("span", `top: ${duration(top)}${top < times.at(-1) ? " or more" : ""}`)),
    h("div.bars", { "aria-hidden": "true" }, bars),
    h("div.axis", h("span", `run ${shown[0].id}`), h("span", `run ${shown.at(-1).id}`)),
  ];
}

function runHistory(runs) {
  const chart = h("div.trend");
  const links = new Map(
    runs.map((run) => [
      run,
      h(
        "a",
        { href: `#${run.id}`, tabindex: -1, title: kind(run) },
        mark(run.status),
        h("b", run.id),
        h("span", moment(run.started_at), kind(run) !== "incremental" && h("small", ` ${kind(run)}`)),
        h("span.number", duration(run.seconds)),
      ),
    ]),
  );
  const list = h("div.runs", { tabindex: -1 }, [...links.values()]);
  const problems = runs.filter((run) => run.status !== "SUCCEEDED" && run.status !== "RUNNING");
  const only = h("input", { type: "checkbox", onchange: () => filter() });
  let chosen;

  function filter() {
    for (const [run, link] of links) link.hidden = only.checked && run !== chosen && !problems.includes(run);
  }

  function choose(run) {
    const focused = list.contains(document.activeElement);
    links.get(chosen)?.removeAttribute("aria-current");
    links.get(chosen)?.setAttribute("tabindex", -1);
    chosen = run;
    filter();
    const link = fill(links.get(run), { "aria-current": "true", tabindex: 0 }, []);
    put(chart, trend(runs, run));
    const above = link.offsetTop - list.scrollTop;
    if (above < 0 || above > list.clientHeight - link.offsetHeight)
      list.scrollTop = link.offsetTop - list.clientHeight / 2;
    if (focused) link.focus();
  }

  function move(by) {
    const listed = runs.filter((run) => !links.get(run).hidden);
    const at = listed.findIndex((run) => `#${run.id}` === location.hash);
    const next = listed[(at < 0 ? listed.indexOf(chosen) : at) + by];
    if (next) location.hash = next.id;
  }

  list.addEventListener("keydown", (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by) return;
    event.preventDefault();
    move(by);
  });
  const heading = h("div.heading", h("h2", "Runs"), h("label", only, ` with problems (${number(problems.length)})`));
  return { element: h("nav", { "aria-label": "Runs" }, heading, chart, list), choose, move };
}
