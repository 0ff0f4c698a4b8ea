// Search slopes from the reader's times, beside the people of Treisman and Gelade.
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

function median(values) {
  const sorted = [...values].sort((a, b) => a - b), middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

function slopeOf(points) {
  if (points.length < 2) return null;
  const [size, time] = [0, 1].map((axis) => mean(points.map((point) => point[axis])));
  return mean(points.map(([x, y]) => (x - size) * (y - time))) / mean(points.map(([x]) => (x - size) ** 2));
}

function report(answers) {
  const { sizes, lines } = task.reference, right = answers.filter((a) => a.said === a.truth);
  const rows = lines.map(([[kind, present], [slope, intercept]]) => {
    const people = { kind, present, slope, intercept };
    const points = sizes.flatMap((size) => {
      const trials = right.filter((a) => a.block === people.kind && a.truth === people.present && a.size === size);
      return trials.length ? [[size, median(trials.map((a) => a.time))]] : [];
    });
    const published = sizes.map((size) => [size, people.intercept + people.slope * size]);
    return { people, points, published, slope: slopeOf(points) };
  });

  const seconds = (points) => points.map(([size, time]) => [size, time / 1000]);
  const high = Math.max(...rows.flatMap((row) => seconds([...row.points, ...row.published]).map((p) => p[1])));
  for (const present of [true, false]) {
    const title = `${present ? "present" : "absent"}: seconds`;
    const axes = chart({ width: 170, title, across: "letters", sizes, low: 0, high });
    for (const row of rows.filter((row) => row.people.present === present)) {
      const colour = row.people.kind === "feature" ? "#0072b2" : "#d55e00";
      axes.dashed(seconds(row.published), colour);
      axes.dots(seconds(row.points), colour);
    }
  }

  const errors = answers.length - right.length;
  const guessed = [...new Set(answers.map((a) => a.block))]
    .filter((block) => looksLikeGuessing(answers.filter((a) => a.block === block)));
  byId("finding").textContent = guessed.length
    ? `Too many answers in ${guessed.join(" and ")} search were wrong to tell them from guesses, so those times mean little.`
    : `Median times of your ${right.length} right answers. You made ${errors} ${errors === 1 ? "mistake" : "mistakes"}.`;
  byId("key").textContent = "Blue: feature. Orange: conjunction. Dots: you. Dashed: Treisman and Gelade (1980).";
  drawTable([
    ["ms a letter", "you", "theirs"],
    ...rows.map(({ people, slope }) => [
      `${people.kind}, ${people.present ? "present" : "absent"}`,
      slope === null ? "too few" : slope.toFixed(1).replace(/^-0\.0$/, "0.0"),
      people.slope.toFixed(1),
    ]),
  ]);
}
