// One run: how it ended, what to do about it, and its sections.

const PROBLEMS_SHOWN = 5;

function verdict(run) {
  if (run.escaped) return "A step committed on its own: what the run had written before it was NOT rolled back.";
  if (run.status === "RUNNING")
    return `Still running when this page was made${run.published_at ? "; the mart is published" : ""}.`;
  if (run.mode !== "run") return "A rehearsal: nothing was published.";
  if (!run.published_at) return "Nothing was published. Readers kept the mart as it was.";
  return `Published ${moment(run.published_at)}${run.status.startsWith("SUCCEEDED") ? "." : ", but what follows the commit did not finish."}`;
}

function commands(run, runs) {
  if (run.status === "RUNNING")
    return [
      ["martetl logs --follow", "watch it"],
      ["martetl stop", "cancel it"],
    ];
  if (run.status === "SUCCEEDED") return [];
  const found = [[`martetl logs --run ${run.id} --errors`, "read the whole error"]];
  if (run.status === "SUCCEEDED_WITH_ERRORS" || publishedSince(run, runs)) return found;
  const hook = run.steps.find((step) => step.status === "FAILED")?.hook;
  if (hook) found.push([`martetl hooks test ${hook}`, "try the fixed hook, and roll back"]);
  if (run.mode !== "run") found.push([run.mode === "verify" ? "martetl verify" : "martetl run --dry-run", "try again"]);
  else if (run === runs[0])
    found.push([
      "martetl run --resume",
      run.published_at ? "repeat only the post-ETL" : "go on, once the cause is fixed",
    ]);
  return found;
}

const publishedSince = (run, runs) => runs.findLast((one) => one.id > run.id && one.published_at);

function problems(run, runs) {
  const steps = ["FAILED", "IGNORED"].flatMap((status) => run.steps.filter((step) => step.status === status));
  const next = commands(run, runs);
  if (!steps.length && !next.length) return null;
  const later = !run.status.startsWith("SUCCEEDED") && publishedSince(run, runs);
  return h(
    `section.problems.${tone(run.status)}`,
    { id: "problems" },
    steps
      .slice(0, PROBLEMS_SHOWN)
      .map((step) =>
        h(
          "article",
          h(
            "h3",
            mark(step.status),
            ` ${step.name} `,
            h(
              "span.faint",
              `${step.status === "FAILED" ? "failed" : "had an ignored error"} in ${step.hook ? `hook ${step.hook}` : (PHASES[step.phase] ?? step.phase)}`,
            ),
          ),
          stepTexts(step),
        ),
      ),
    steps.length > PROBLEMS_SHOWN && h("p", `${number(steps.length - PROBLEMS_SHOWN)} more are in the timeline.`),
    later && h("p", h("a", { href: `#${later.id}` }, `Run ${later.id}`), " has published since."),
    h(
      "div.commands",
      next.map(([command, why]) => [h("code", command), h("span.faint", why)]),
    ),
  );
}

function checks(run) {
  const all = run.steps.filter((step) => step.name.endsWith(" (check)"));
  const failed = all.filter(troubled);
  const rows = failed.map((step) =>
    h("tr", h("td.name", mark(step.status), step.name.slice(0, -8)), h("td.message", step.message)),
  );
  const summary = h(
    "span.faint",
    failed.length
      ? ` ${number(failed.length)} of ${number(all.length)} failed`
      : all.length
        ? ` ${number(all.length)} passed`
        : " none ran",
  );
  return section("checks", ["Checks", summary], null, rows.length > 0 && table(["Table", "Result"], rows));
}

function rejects(run, values) {
  const { counts = [], first = [] } = run.rejects ?? {};
  const total = sum(counts, (row) => row[2]);
  const headings = ["Table", "Place", "Column", ...(values ? ["Reason", "Value", "Record"] : [])];
  return section(
    "rejects",
    ["Rejected rows", h("span.faint", ` ${total ? number(total) : "none"}`)],
    null,
    total > 0 && [
      table(
        ["Table", "Column", "#Rows"],
        counts.map(([name, column, n]) => h("tr", h("td", name), h("td", column), figure(n))),
      ),
      h(
        "details",
        h("summary", `${number(first.length)} of them; etl_reject has all`),
        table(
          headings,
          first.map((row) =>
            h(
              "tr",
              row.map((text) => h("td.message", text)),
            ),
          ),
        ),
      ),
    ],
  );
}

function facts(run, runs) {
  const before = runs.find((one) => one.id < run.id)?.facts;
  const changed = ["martetl", "config", "SQL", "hooks"].filter(
    (name) => before?.[name] && run.facts[name] && before[name] !== run.facts[name],
  );
  return h(
    "details.facts",
    h(
      "summary",
      changed.length ? `Changed since the run before: ${changed.join(", ")}` : "Who ran it, and what was in force",
    ),
    h(
      "dl",
      Object.entries(run.facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]),
    ),
  );
}

function runView(run, content) {
  const typical = run.status.startsWith("SUCCEEDED") && usual(run, content.runs);
  const took =
    run.seconds != null && `took ${duration(run.seconds)}${typical ? ` (usually ${duration(typical)})` : ""}`;
  return [
    h(
      "div.title",
      h("h2", `Run ${run.id}`),
      h(`span.badge.${tone(run.status)}`, wording(run.status)),
      h("span.faint", [kind(run), `started ${moment(run.started_at)}`, took].filter(Boolean).join(" · ")),
    ),
    h("div.heading", h("p.verdict", { role: "status" }, verdict(run)), run.whole && facts(run, content.runs)),
    problems(run, content.runs),
    run.whole
      ? [
          phases(run, content.hooks),
          h("div.findings", checks(run), rejects(run, content.values)),
          content.tables.length > 0 && graph(run, content.tables),
          timeline(run, content.made_at),
        ]
      : h(
          "section",
          h(
            "p",
            "This run's steps are left out to keep the page small. Read them with ",
            h("code", `martetl logs --run ${run.id}`),
            ".",
          ),
        ),
  ];
}
