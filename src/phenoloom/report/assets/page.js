"use strict";

// Text reaches the page through textContent alone, so users' text stays text.
function add(parent, tag, className, text) {
  const node = parent.appendChild(document.createElement(tag));
  if (className) node.className = className;
  if (text !== undefined) node.textContent = text;
  return node;
}

function matcher(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
}

// Vega describes each mark in its aria-label.
const tooltip = document.getElementById("tooltip");
document.addEventListener("pointermove", (event) => {
  const mark = event.target.closest?.(".role-mark > [aria-label]");
  tooltip.hidden = !mark;
  if (!mark) return;
  tooltip.textContent = mark.getAttribute("aria-label").replace(/(^|; )(label|series|row|column): /g, "$1").replaceAll("; ", "\n");
  tooltip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8)) + "px";
  tooltip.style.top = Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 8) + "px";
});

function compareCells(first, second) {
  const [a, b] = [first, second].map((text) => parseFloat(text.replaceAll(",", "").replace(/^[<≤] /, "")));
  if (isNaN(a) && isNaN(b)) return first.localeCompare(second);
  return isNaN(a) - isNaN(b) || a - b;
}

for (const block of document.querySelectorAll(".table")) {
  const body = block.querySelector("tbody");
  const headings = [...block.querySelectorAll("th")];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const text = (row) => row.cells[column].textContent;
    body.append(...[...body.rows].sort((a, b) => sign * compareCells(text(a), text(b))));
  }));
  block.querySelector(".filter")?.addEventListener("input", (event) => {
    const matches = matcher(event.target);
    for (const row of body.rows) row.hidden = !matches(row.textContent.toLowerCase());
  });
}

function drawBars(card, bars) {
  const grid = add(card, "div", "bars");
  const lengths = bars.map((bar) => bar[1]);
  const low = Math.min(0, ...lengths);
  const span = Math.max(0, ...lengths) - low || 1;
  for (const [label, length, text] of bars) {
    add(grid, "span", "", label).title = label;
    const bar = add(add(grid, "span"), "i", length < 0 ? "negative" : "");
    bar.style.marginLeft = (100 * (Math.min(0, length) - low)) / span + "%";
    bar.style.width = (100 * Math.abs(length)) / span + "%";
    add(grid, "span", "", text);
  }
}

function drawHistogram(card, bins, title) {
  const plot = add(card, "div", "histogram");
  const [low, high] = [bins[0][0], bins.at(-1)[1]];
  const density = ([from, to, count]) => count / (to - from || 1);
  const top = Math.max(...bins.map(density));
  const short = (value) => String(Number(value.toPrecision(2)));
  for (const bin of bins) {
    const bar = add(plot, "i");
    bar.style.left = (100 * (bin[0] - low)) / (high - low) + "%";
    bar.style.width = `calc(${(100 * (bin[1] - bin[0])) / (high - low)}% - 1px)`;
    bar.style.height = (100 * density(bin)) / top + "%";
    bar.title = `${short(bin[0])} to ${short(bin[1])}: ${bin[2]}`;
  }
  const ends = add(card, "div", "ends");
  for (const text of [short(low), title, short(high)]) add(ends, "span", "", text);
}

function drawCard(cards, entry) {
  const card = add(cards, "article", "card");
  add(card, "h3", "", entry.title);
  add(card, "p", "", entry.note);
  for (const flag of entry.flags) add(card, "span", "flag", flag);
  for (const word of entry.words) add(card, "span", "word", word);
  if (entry.bars.length) drawBars(card, entry.bars);
  if (entry.histogram.length) drawHistogram(card, entry.histogram, entry.histogram_title);
}

const CARDS_AT_A_TIME = 24;
for (const catalogue of document.querySelectorAll(".catalogue")) {
  const [search, cards, more] = ["input", ".cards", ".more"].map((part) => catalogue.querySelector(part));
  const entries = JSON.parse(catalogue.querySelector("script").textContent);
  for (const entry of entries) {
    entry.text = [entry.title, ...entry.flags, ...entry.words, ...entry.bars.map((bar) => bar[0])].join(" ").toLowerCase();
  }
  let found = entries;
  const showMore = () => {
    const shown = cards.children.length;
    for (const entry of found.slice(shown, shown + CARDS_AT_A_TIME)) drawCard(cards, entry);
    more.hidden = cards.children.length >= found.length;
    more.textContent = `Show more (${found.length - cards.children.length} left)`;
  };
  more.addEventListener("click", showMore);
  search.addEventListener("input", () => {
    const matches = matcher(search);
    found = entries.filter((entry) => matches(entry.text));
    cards.replaceChildren();
    showMore();
  });
  showMore();
}

addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));
