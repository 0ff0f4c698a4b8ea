// Cowan's K from the reader's answers, beside the people of Rouder et al.
function report(answers) {
  const { reference } = task, sizes = reference.map((row) => row.size);
  const rows = reference.map((people) => {
    const of = (changed) => answers.filter((a) => a.size === people.size && a.truth === changed);
    const [hits, alarms] = [true, false].map((changed) => {
      const trials = of(changed), count = trials.filter((a) => a.said).length;
      return { rate: count / trials.length, text: `${count} of ${trials.length}` };
    });
    return { size: people.size, hits, alarms, k: people.size * (hits.rate - alarms.rate), people };
  });

  const values = rows.flatMap((row) => [0, row.k, ...row.people.interval]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const axes = chart({ width: 300, title: "squares held, K", across: "squares shown", sizes, low, high });
  const edge = (side) => reference.map((row) => [row.size, row.interval[side]]);
  axes.band([...edge(0), ...edge(1).reverse()]);
  axes.dashed(reference.map((row) => [row.size, row.k]), "#222");
  axes.dots(rows.map((row) => [row.size, row.k]), "#0072b2");

  const crowded = rows.slice(1), mean = (pick) => crowded.reduce((sum, row) => sum + pick(row), 0) / crowded.length;
  byId("finding").textContent = looksLikeGuessing(answers)
    ? "Too many of these answers were wrong to tell them from guesses."
    : `From the larger displays you held about ${mean((row) => row.k).toFixed(1)} squares. ` +
      `The people in the study held ${mean((row) => row.people.k).toFixed(1)}.`;
  byId("key").textContent =
    "Blue: you. Dashed: Rouder et al. (2008). Grey: where their average person lands, nine times in ten, in a session this short.";
  drawTable([
    ["squares", "hits", "false alarms", "your K", "theirs"],
    ...rows.map((row) => [row.size, row.hits.text, row.alarms.text, row.k.toFixed(1), row.people.k.toFixed(1)]),
  ]);
}
