// The page's state and its controls. Whatever a user or the model wrote is set as text, never as markup.

import { ask, dataUrl, info } from "./api.js";
import { commandFor } from "./command.js";

const COLOURS = ["#ffc933", "#56b4e9", "#3ddc97", "#ff8c5a", "#f0a3d0", "#c4b5fd", "#d9f99d", "#e5e5e5"];
const SMALLEST_REGION = 0.01; // a shorter drag is a click

const $ = (id) => document.getElementById(id);
const state = {
  server: null, // its /v1/info
  file: null,
  region: null,
  sliderMoved: false,
  running: null, // the call's AbortController
  found: [],
  text: "",
  limited: false,
  note: "",
};

function asked() {
  const task = $("form").elements.task.value;
  const locates = task === "detect" || task === "point";
  return {
    task,
    locates,
    phrases: $("phrases").value.split(",").map((phrase) => phrase.trim()).filter(Boolean),
    question: $("question").value.trim(),
    schema: $("schema").value.trim(),
    prompt: $("prompt").value.trim(),
    threshold: locates ? Number($("threshold").value) : 0,
    region: locates ? state.region : null,
  };
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function place(target, [left, top, right, bottom]) {
  const percent = (fraction) => `${fraction * 100}%`;
  Object.assign(target.style, { left: percent(left), top: percent(top) });
  if (right !== undefined) Object.assign(target.style, { width: percent(right - left), height: percent(bottom - top) });
}

function showFound(shown) {
  const labels = [...new Set(state.found.map((item) => item.label))].sort();
  const marks = [];
  const rows = [];
  for (const item of shown) {
    const [label, score] = [item.label ?? "", item.score?.toFixed(2) ?? ""];
    const corners = "x" in item ? [item.x, item.y] : [item.x_min, item.y_min, item.x_max, item.y_max];
    const mark = element("div", element("span", `${label} ${score}`));
    mark.className = "x" in item ? "mark point" : "mark";
    mark.classList.toggle("high", corners[1] < 0.08);
    mark.classList.toggle("right", corners[0] > 0.7);
    place(mark, corners);
    const row = element("li", element("span", label), element("span", score));
    const colour = COLOURS[labels.indexOf(item.label) % COLOURS.length];
    for (const made of [mark, row]) made.style.setProperty("--colour", colour);
    marks.unshift(mark); // the best ends up on top
    rows.push(row);
  }
  $("marks").replaceChildren(...marks);
  $("found").replaceChildren(...rows);
}

function render() {
  const now = asked();
  for (const field of document.querySelectorAll("[data-tasks]")) field.hidden = !field.dataset.tasks.includes(now.task);
  const shown = state.found.filter((item) => !(item.score < now.threshold)).sort((a, b) => b.score - a.score);
  showFound(shown);
  $("canvas").hidden = !state.file;
  $("canvas").classList.toggle("drawable", now.locates);
  $("invitation").hidden = Boolean(state.file);
  $("region").hidden = $("clear-region").hidden = !now.region;
  if (now.region) place($("region"), now.region);
  $("hint").textContent = state.file && now.locates && !now.region ? "Drag on the image to search one region." : "";
  $("score").textContent = now.threshold.toFixed(2);
  $("answer").textContent = state.text;
  $("answer").hidden = !state.text;
  $("stop").hidden = !state.running;
  const count = now.locates && state.note ? ` ${shown.length} of ${state.found.length} shown.` : "";
  // At a threshold of 0 most searches end at the limit, which matters only if a phrase's weakest is still shown.
  const hidden = new Set(state.found.filter((item) => item.score < now.threshold).map((item) => item.label));
  const cutOff = state.limited && (!now.locates || shown.some((item) => !hidden.has(item.label)));
  $("status").textContent = state.note + count + (cutOff ? " A limit may have cut it short." : "");
  const words = commandFor(now, state.file?.name ?? "IMAGE", state.server?.grpc_address).split(/(?<= )/);
  $("command").replaceChildren(...words.map((word) => element("span", word))); // so that no line breaks inside a flag
  $("copy").textContent = "Copy";
}

function report(error) {
  $("error").textContent = error?.message ?? "";
  $("error").hidden = !error;
  if (error?.status === 401) $("key-field").hidden = false;
}

function stop(note) {
  state.running?.abort();
  Object.assign(state, { running: null, note });
  render();
}

function reset() {
  Object.assign(state, { found: [], text: "", limited: false });
  report(null);
  stop("");
}

async function greet() {
  state.server = await info($("key").value.trim());
  $("model").textContent = `${state.server.model} on ${state.server.device}`;
  if (!state.sliderMoved) $("threshold").value = state.server.default_threshold;
  render();
}

// The boxes and points anywhere in an extracted value.
function grounded(value) {
  if (value === null || typeof value !== "object") return [];
  const has = (...keys) => keys.every((key) => typeof value[key] === "number");
  const named = has("score") && typeof value.label === "string";
  if (named && (has("x", "y") || has("x_min", "y_min", "x_max", "y_max"))) return [value];
  return Object.values(value).flatMap(grounded);
}

function bodyFor(now) {
  if (now.task === "query") return { question: now.question, stream: true };
  if (now.task === "extract") return { schema: now.schema, prompt: now.prompt || null };
  if (!now.phrases.length) throw new Error("Type what to find.");
  // Everything is asked for, so that the slider needs no second call.
  return { object: now.phrases, stream: true, settings: { threshold: 0, roi: now.region } };
}

function addPiece(piece) {
  if ("chunk" in piece) state.text += piece.chunk;
  else state.found.push(piece.object ?? piece.point);
  render();
}

async function run() {
  reset();
  const now = asked();
  const { signal } = (state.running = new AbortController());
  const started = performance.now();
  try {
    if (!state.file) throw new Error("Drop, paste or choose an image first.");
    const body = bodyFor(now);
    state.note = "Working…";
    render();
    if (!state.server) await greet();
    body.image_url = await dataUrl(state.file);
    const result = await ask(now.task, body, $("key").value.trim(), signal, addPiece);
    if (signal.aborted) return;
    if (now.task === "extract") {
      state.text = result.has_value ? JSON.stringify(result.value, null, 2) : "No valid value fits the token limit.";
      state.found = grounded(result.value);
    }
    state.limited = result.finish === "limit";
    stop(`Done in ${((performance.now() - started) / 1000).toFixed(1)} s.`);
  } catch (error) {
    if (signal.aborted) return;
    report(error);
    stop("");
  }
}

function runIfReady() {
  const now = asked();
  if (now.locates && now.phrases.length) run();
  else reset();
}

let latestFile = null;

async function openFile(file) {
  if (!file) return;
  latestFile = file;
  const probe = new Image();
  probe.src = URL.createObjectURL(file);
  const decoded = await probe.decode().then(() => true, () => false);
  if (!decoded || file !== latestFile) {
    URL.revokeObjectURL(probe.src);
    if (!decoded) report(new Error(`This browser cannot show ${file.name}. Choose a JPEG, PNG or WebP image.`));
    return;
  }
  URL.revokeObjectURL($("image").src);
  $("image").src = probe.src;
  $("canvas").style.setProperty("--aspect", probe.naturalWidth / probe.naturalHeight);
  Object.assign(state, { file, region: null });
  runIfReady();
}

function pointerAt(event) {
  const frame = $("image").getBoundingClientRect();
  const fraction = (offset, side) => Math.round(Math.min(1, Math.max(0, offset / side)) * 1000) / 1000;
  return [fraction(event.clientX - frame.left, frame.width), fraction(event.clientY - frame.top, frame.height)];
}

function drawRegion(down) {
  if (!asked().locates || down.button !== 0 || !down.isPrimary) return;
  const [[x0, y0], before, drag] = [pointerAt(down), state.region, new AbortController()];
  const during = (name, action) => $("canvas").addEventListener(name, action, { signal: drag.signal });
  $("canvas").setPointerCapture(down.pointerId);
  during("pointermove", (event) => {
    const [x1, y1] = pointerAt(event);
    const large = Math.min(Math.abs(x1 - x0), Math.abs(y1 - y0)) >= SMALLEST_REGION;
    state.region = large ? [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)] : before;
    render();
  });
  during("pointerup", () => {
    drag.abort();
    if (state.region !== before) runIfReady();
  });
  during("pointercancel", () => {
    drag.abort();
    state.region = before;
    render();
  });
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText($("command").textContent);
  } catch {
    // Plain HTTP from another machine has no clipboard API.
    getSelection().selectAllChildren($("command"));
    if (!document.execCommand("copy")) return;
  }
  $("copy").textContent = "Copied";
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  run();
});
$("form").addEventListener("input", render);
$("tasks").addEventListener("change", reset);
$("threshold").addEventListener("input", () => (state.sliderMoved = true));
$("stop").addEventListener("click", () => stop("Stopped."));
$("copy").addEventListener("click", copyCommand);
$("choose").addEventListener("click", () => $("file").click());
$("file").addEventListener("change", () => {
  openFile($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
});
$("canvas").addEventListener("pointerdown", drawRegion);
$("clear-region").addEventListener("click", () => {
  state.region = null;
  runIfReady();
});
addEventListener("paste", (event) => {
  if (!event.clipboardData.files.length) return;
  event.preventDefault();
  openFile(event.clipboardData.files[0]);
});
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  if (event.dataTransfer.files.length) openFile(event.dataTransfer.files[0]);
  else report(new Error("That is not a file. Save or copy the image, then drop or paste it."));
});

render();
greet().catch(report);
