"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

for (const button of all("button[data-stage]")) {
  button.onclick = () => {
    const open = button.ariaPressed !== "true";
    button.ariaPressed = String(open);
    for (const pane of all(`section[data-stage="${button.dataset.stage}"]`)) pane.hidden = !open;
  };
}

for (const button of all("button[data-kernel]")) {
  button.onclick = () => {
    for (const tab of all("button[data-kernel]")) tab.ariaPressed = String(tab === button);
    for (const main of all("main")) main.hidden = main.dataset.kernel !== button.dataset.kernel;
  };
}

for (const pane of all('section[data-stage="passes"]')) {
  const choice = pane.querySelector("select");
  choice.onchange = () => all("pre", pane).forEach((pre, n) => { pre.hidden = n !== choice.selectedIndex; });
  for (const button of all("button", pane)) {
    button.onclick = () => {
      const next = choice.selectedIndex + Number(button.dataset.step);
      choice.selectedIndex = Math.max(0, Math.min(choice.length - 1, next));
      choice.onchange();
    };
  }
}

// An origin lists the user's line, the statement of notation and that of assembly. Two lines are
// linked if they agree on the last of these that both have. Zero stands for none.
for (const main of all("main")) {
  const origins = new Map(all("[data-origin]", main).map((x) => [x, x.dataset.origin.split(" ")]));
  let pinned = null;

  const light = (line) => {
    const own = origins.get(line) ?? [];
    for (const [other, theirs] of origins) {
      const last = Math.min(own.length, theirs.length) - 1;
      other.classList.toggle("lit", last >= 0 && own[last] !== "0" && own[last] === theirs[last]);
    }
    for (const pre of all("pre", main)) {
      const first = pre.querySelector(".lit");
      if (!first || pre.contains(line)) continue;
      const top = first.offsetTop - pre.scrollTop;
      if (top < 0 || top > pre.clientHeight - 40) pre.scrollTop = first.offsetTop - pre.clientHeight / 4;
    }
  };

  // Scrolling moves lines under a still pointer, so only a real move counts.
  let pointed = null;
  main.onmousemove = (event) => {
    const line = event.target.closest("[data-origin]");
    if (!pinned && line !== pointed) light((pointed = line));
  };
  main.onclick = (event) => {
    const line = event.target.closest("[data-origin]");
    if (!line) return;
    pinned?.classList.remove("pinned");
    pinned = line === pinned ? null : line;
    pinned?.classList.add("pinned");
    light(line);
  };
}

const style = document.documentElement.style;
try {
  const notebook = parent.document.body.dataset.jpThemeLight;
  if (notebook) style.colorScheme = notebook === "true" ? "light" : "dark";
} catch {
  // The frame is sandboxed, so the system's theme stands.
}
document.getElementById("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
};
