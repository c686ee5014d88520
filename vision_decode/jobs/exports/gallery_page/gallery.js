// Names, phrases and values reach the page only as text nodes, never as markup.
"use strict";

const PAGE_SIZE = 60;
const COLOURS = ["#ffc933", "#56b4e9", "#3ddc97", "#ff8c5a", "#f0a3d0", "#c4b5fd", "#d9f99d", "#e5e5e5"];

const byId = (id) => document.getElementById(id);
const [about, ...images] = JSON.parse(byId("data").textContent);
const enlarged = new Set();
let threshold = about.threshold; // exact until the slider, which has steps, is moved
let page = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function drawObject([classIndex, score, left, top, right, bottom]) {
  const name = about.classes[classIndex];
  const tag = element("span", { title: name }, element("bdi", {}, name), score.toFixed(2));
  const object = element("div", { className: right === undefined ? "object point" : "object box" }, tag);
  const percent = (fraction) => `${100 * (fraction || 0)}%`;
  Object.assign(object.style, {
    left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top),
  });
  object.style.setProperty("--colour", COLOURS[classIndex % COLOURS.length]);
  // Keeps the tag inside the picture.
  object.classList.toggle("right", left > 0.55);
  object.classList.toggle("low", top > 0.9);
  return object;
}

function drawImage({ image, objects }) {
  const picture = image.picture ? element("img", { src: image.picture, alt: "" }) : "The image could not be read";
  const bestLast = [...objects].sort((a, b) => a[1] - b[1]);
  const frame = element("div", { className: "frame" }, picture, ...bestLast.map(drawObject));
  frame.style.setProperty("--shape", image.width / image.height);
  const mount = element("button", { className: "mount", type: "button", ariaLabel: `Enlarge ${image.name}` }, frame);
  const figure = element("figure", {}, mount, element("figcaption", {}, image.name));
  if (about.task === "extract") figure.append(element("pre", {}, image.value ?? "No value within the token limit"));
  figure.classList.toggle("large", enlarged.has(image));
  mount.onclick = () => {
    if (!enlarged.delete(image)) enlarged.add(image);
    figure.classList.toggle("large");
    figure.scrollIntoView({ block: "center" });
  };
  return figure;
}

function chosen() {
  const [classIndex, show, name] = ["class", "show", "name"].map((id) => byId(id).value.toLowerCase());
  const passes = (object) => object[1] >= threshold && (classIndex === "" || object[0] === Number(classIndex));
  return images
    .filter((image) => image.name.toLowerCase().includes(name))
    .map((image) => ({ image, objects: image.objects.filter(passes) }))
    .filter(({ objects }) => show === "all" || (show === "some") === objects.length > 0);
}

function draw() {
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  const shown = chosen();
  const objects = shown.reduce((sum, item) => sum + item.objects.length, 0);
  const pages = Math.max(1, Math.ceil(shown.length / PAGE_SIZE));
  page = Math.min(page, pages - 1);
  byId("images").replaceChildren(...shown.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(drawImage));
  byId("score-text").textContent = `≥ ${threshold.toFixed(2)}`;
  byId("counts").textContent =
    (about.task === "extract" ? "" : `${counted(objects, "object")} in `) + counted(shown.length, "image");
  byId("page").textContent = `Page ${page + 1} of ${pages}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
  document.querySelector("nav").hidden = pages === 1;
}

function turn(step) {
  page += step;
  draw();
  scrollTo(0, 0);
}

document.title = byId("title").textContent = about.title;
byId("notice").textContent = about.notice;
byId("class").append(...about.classes.map((name, index) => new Option(name, index)));
byId("score").value = threshold;
for (const control of document.querySelectorAll(".for-objects")) control.hidden = about.task === "extract";
byId("controls").onsubmit = (event) => event.preventDefault();
byId("controls").oninput = ({ target }) => {
  if (target.id === "score") threshold = target.valueAsNumber;
  else page = 0;
  draw();
};
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
draw();
