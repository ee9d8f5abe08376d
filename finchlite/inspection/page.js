"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const shown = () => document.querySelector("main:not([hidden])");

// An origin lists the user's line, the statement of notation and that of assembly. Two lines are
// linked if they agree on the last of these that both have. Zero stands for none.
let pinned = null;
let pointed = null;

function light(line) {
  const main = shown();
  if (!main) return;
  const own = line?.dataset.origin.split(" ") ?? [];
  for (const other of all("[data-origin]", main)) {
    const theirs = (other.origin ??= other.dataset.origin.split(" "));
    const last = Math.min(own.length, theirs.length) - 1;
    other.classList.toggle("lit", last >= 0 && own[last] !== "0" && own[last] === theirs[last]);
  }
  for (const code of all("section:not([hidden]) .code:not([hidden])", main)) {
    if (!code.contains(line)) reveal(code);
  }
}

// It goes to the longest stretch of lit lines, which is the loop rather than what sets it up.
function reveal(code) {
  let best = [];
  let stretch = [];
  for (const line of all(":scope > .lit", code)) {
    if (line.dataset.number - stretch.at(-1)?.dataset.number > 3) stretch = [];
    if (stretch.push(line) > best.length) best = stretch;
  }
  const top = best[0]?.offsetTop - code.scrollTop;
  if (top < 0 || top > code.clientHeight - 60) code.scrollTop += top - code.clientHeight / 4;
}

function pin(line) {
  pinned?.classList.remove("pinned");
  pinned = line;
  pinned?.classList.add("pinned");
  light(line);
}

// A kernel opens with its hot loop lit, until the pointer reaches another line.
function open(number) {
  for (const tab of all("button[data-kernel]")) tab.ariaPressed = String(tab.dataset.kernel === number);
  for (const main of all("main")) main.hidden = main.dataset.kernel !== number;
  pin(null);
  light((pointed = shown().querySelector(`li[data-origin="${shown().dataset.hot}"]`)));
}

// Scrolling moves lines under a still pointer, so only a real move counts.
document.onmousemove = (event) => {
  const line = event.target.closest?.("[data-origin]");
  if (line && !pinned && line !== pointed) light((pointed = line));
};
document.onclick = (event) => {
  const line = event.target.closest("[data-origin]");
  if (line) pin(line === pinned ? null : line);
};
document.onkeydown = (event) => {
  const line = event.target.closest("[data-origin]");
  const code = event.target.closest(".code");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") pin((pointed = null));
  else if (line && (event.key === "Enter" || event.key === " ")) pin(line === pinned ? null : line);
  else if (code && step) {
    const lines = all("[data-origin]", code).filter((x) => !x.closest("details:not([open])"));
    const first = lines.find((x) => x.offsetTop >= code.scrollTop);
    const next = line ? lines[lines.indexOf(line) + step] : first;
    if (!next) return;
    next.tabIndex = -1;
    next.focus();
    if (!pinned) light((pointed = next));
  } else return;
  event.preventDefault();
};

for (const button of all("button[data-stage]")) {
  button.onclick = () => {
    const isOpen = button.ariaPressed !== "true";
    button.ariaPressed = String(isOpen);
    for (const pane of all(`section[data-stage="${button.dataset.stage}"]`)) pane.hidden = !isOpen;
    for (const code of all(".code", shown() ?? document)) reveal(code);
  };
}
for (const button of all("button[data-kernel]")) button.onclick = () => open(button.dataset.kernel);

for (const pane of all('section[data-stage="passes"]')) {
  const choice = pane.querySelector("select");
  choice.onchange = () => {
    all(".code", pane).forEach((code, n) => { code.hidden = n !== choice.selectedIndex; });
    reveal(pane.querySelector(".code:not([hidden])"));
  };
  for (const button of all("button", pane)) {
    button.onclick = () => {
      const next = choice.selectedIndex + Number(button.dataset.step);
      choice.selectedIndex = Math.max(0, Math.min(choice.length - 1, next));
      choice.onchange();
    };
  }
}

const style = document.documentElement.style;
try {
  const notebook = parent.document.body;
  const follow = () => {
    const isLight = notebook.dataset.jpThemeLight;
    if (isLight) style.colorScheme = isLight === "true" ? "light" : "dark";
  };
  new MutationObserver(follow).observe(notebook, { attributeFilter: ["data-jp-theme-light"] });
  follow();
} catch {
  // The frame is sandboxed, so the system's theme stands.
}
document.getElementById("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
};
if (shown()) open(shown().dataset.kernel);
