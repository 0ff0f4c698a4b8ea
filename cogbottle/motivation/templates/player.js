// Plays the blocks of `task` in a random order of trials, and hands the answers to `report`.
const FEEDBACK_MS = 400;
let block, queue, answers, timer, askedAt = null;

// Whether coin tosses could well have scored this high: within two standard errors of a half.
function looksLikeGuessing(answers) {
  const right = answers.filter((a) => a.said === a.truth).length;
  return right < answers.length / 2 + Math.sqrt(answers.length);
}

function shuffled(values) {
  return values.map((value) => [Math.random(), value]).sort((a, b) => a[0] - b[0]).map((pair) => pair[1]);
}

function show(screen) {
  for (const id of ["rest", "run", "results"]) byId(id).hidden = id !== screen;
}

function ask(asking) {
  askedAt = asking ? performance.now() : null;
  for (const id of ["no", "yes"]) byId(id).setAttribute("aria-disabled", !asking);
}

function rest(heading, action) {
  const hadFocus = document.hasFocus();
  clearTimeout(timer);
  ask(false);
  byId("heading").textContent = heading;
  byId("instruction").textContent = task.blocks[block].instruction;
  byId("start").textContent = action;
  drawDisplay(byId("example"), task.blocks[block].example);
  show("rest");
  if (hadFocus) byId("start").focus({ preventScroll: true });
}

function openBlock(number) {
  block = number;
  const { practice, trials } = task.blocks[block];
  queue = [...shuffled(practice).map((trial) => ({ ...trial, practice: true })), ...shuffled(trials)];
  const part = task.blocks.length > 1 ? `: part ${block + 1} of ${task.blocks.length}` : "";
  rest(document.title + part, "Start");
}

function play(frame = 0) {
  const { frames, practice } = queue[0], total = task.blocks[block].trials.length;
  const [items, duration] = frames[frame];
  if (frame === 0) byId("status").textContent = practice ? "Practice" : `${total - queue.length + 1} of ${total}`;
  drawDisplay(byId("stage"), items);
  if (duration === null) ask(true);
  else timer = setTimeout(play, duration, frame + 1);
}

function advance() {
  if (queue.length) return play();
  if (block + 1 < task.blocks.length) return openBlock(block + 1);
  for (const id of ["charts", "table"]) byId(id).replaceChildren();
  report(answers);
  show("results");
  byId("results").focus({ preventScroll: true });
}

function answer(said) {
  if (askedAt === null) return;
  const time = performance.now() - askedAt, { size, truth, practice } = queue.shift();
  if (!practice) answers.push({ block: task.blocks[block].name, size, truth, said, time });
  ask(false);
  drawDisplay(byId("stage"), [[0.5, 0.5, "#222", said === truth ? "right" : "wrong"]]);
  timer = setTimeout(advance, FEEDBACK_MS);
}

function pause() {
  if (byId("run").hidden) return;
  // The reader may have seen this trial's display, so it goes to the back of the queue.
  if (queue.length && !queue[0].practice) queue.push(queue.shift());
  rest("Paused", "Continue");
}

function restart() {
  answers = [];
  openBlock(0);
}

byId("start").onclick = () => {
  show("run");
  byId("run").focus({ preventScroll: true });
  advance();
};
byId("no").onclick = () => answer(false);
byId("yes").onclick = () => answer(true);
byId("pause").onclick = pause;
byId("again").onclick = restart;
addEventListener("blur", pause);
document.addEventListener("visibilitychange", pause);
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") pause();
  // A keyboard with another alphabet has no F or J, so there we go by the key's place.
  const key = /^[a-z]$/i.test(event.key) ? `Key${event.key.toUpperCase()}` : event.code;
  if (key === "KeyF" || key === "KeyJ") answer(key === "KeyJ");
});
restart();
