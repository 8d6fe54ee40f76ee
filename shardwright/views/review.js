"use strict";
// Shows one card at a time, so the number of findings does not slow the page. All of a user's
// text goes into the page through textContent or value, and never as markup.
(() => {
  const byId = (id) => document.getElementById(id);
  const { name, labels, several, cards, pictures, ...rest } = JSON.parse(byId("cards").textContent);
  const typical = new Map(rest.typical);
  const known = new Set(labels);
  const storageKey = `shardwright-review-${name}`;

  // A step is a card's `place`, with `keep` and `labels`. The last step of a card is its choice,
  // so undoing is forgetting one step.
  let steps = [];
  let at = 0;
  const choices = () => new Map(steps.map((step) => [step.place, step]));

  function recall() {
    try {
      return JSON.parse(localStorage.getItem(storageKey)) || { steps, at };
    } catch {
      return { steps, at }; // `remember` says so, once there is a choice to lose.
    }
  }

  function remember() {
    try {
      localStorage.setItem(storageKey, JSON.stringify({ steps, at }));
    } catch {
      byId("problem").textContent = "This browser keeps no choices. Save them before you leave.";
    }
  }

  function element(tag, text, ...children) {
    const made = document.createElement(tag);
    made.textContent = text;
    made.append(...children);
    return made;
  }

  function image(place, description) {
    if (!pictures[place]) return element("p", "There is no picture to show.");
    const made = element("img", "");
    made.src = `data:image/jpeg;base64,${pictures[place]}`;
    made.alt = description;
    return made;
  }

  function strip(title, figures) {
    const row = element("div", "", ...figures);
    row.className = "beside";
    return element("div", "", element("h3", title), row);
  }

  function context(card) {
    const strips = card.compared.filter((label) => typical.has(label)).map((label) =>
      strip(`Typical of ${label}`, typical.get(label).map((place) => image(place, label))));
    const others = card.others.map((other) => element(
      "figure", "", image(other.picture, other.id),
      element("figcaption", `${other.split} ${other.labels}`, element("small", other.id))));
    return others.length ? [...strips, strip("Others of its group", others)] : strips;
  }

  function said(card, choice) {
    if (!choice) return "Not decided";
    if (!choice.keep) return "Dropped";
    return choice.labels === card.labels ? "Kept" : `Relabelled as ${choice.labels}`;
  }

  function show() {
    const card = cards[at];
    const decided = choices();
    const count = (number) => number.toLocaleString("en");
    const isDone = decided.size === cards.length;
    byId("progress").textContent = `${count(at + 1)} of ${count(cards.length)}, ` +
      (isDone ? "all decided. Save the review." : `${count(decided.size)} decided`);
    byId("large").replaceChildren(image(card.picture, card.id));
    byId("about").replaceChildren(
      ...card.notes.map((note) => element("p", note)),
      element("small", [card.split, card.labels, card.id].filter(Boolean).join(" · ")));
    byId("context").replaceChildren(...context(card));
    byId("choice").textContent = said(card, decided.get(at));
    byId("choice").className = decided.has(at) ? "made" : "";
    const mayRelabel = known.size > 0 && card.labels !== "";
    byId("suggested").hidden = !(mayRelabel && card.suggested);
    byId("suggestion").textContent = card.suggested;
    byId("other").hidden = !mayRelabel;
    byId("label").value = "";
    byId("undo").disabled = byId("save").disabled = !steps.length;
    byId("back").disabled = at === 0;
    byId("next").disabled = at === cards.length - 1;
  }

  function go(place) {
    at = Math.max(0, Math.min(cards.length - 1, place));
    byId("problem").textContent = "";
    remember();
    show();
  }

  function choose(keep, chosenLabels) {
    steps.push({ place: at, keep, labels: chosenLabels });
    go(at + 1);
  }

  function chooseTyped(event) {
    event.preventDefault();
    const typed = byId("label").value;
    const names = (several ? typed.split(";") : [typed]).map((one) => one.trim());
    const unknown = names.find((one) => !known.has(one));
    if (unknown !== undefined) {
      byId("problem").textContent = `There is no label "${unknown}". Choose one from the list.`;
      return;
    }
    byId("label").blur();
    choose(true, names.join("; "));
  }

  // A leading apostrophe keeps a spreadsheet from running a cell as a formula.
  function cell(text) {
    const isFormula = /^'*[=+\-@\t\r]/.test(text) && !/^[+-]?[\d.]+(e[+-]?\d+)?$/.test(text);
    return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
  }

  function save() {
    const lines = [...choices().values()].sort((one, other) => one.place - other.place).map(
      ({ place, keep, labels: chosen }) =>
        [cards[place].id, keep ? "yes" : "no", cards[place].split, chosen].map(cell).join(","));
    const text = `\ufeffid,keep,split,labels\r\n${lines.join("\r\n")}\r\n`;
    const link = element("a", "");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = "review.csv";
    link.click();
  }

  const actions = {
    keep: () => choose(true, cards[at].labels),
    drop: () => choose(false, cards[at].labels),
    suggested: () => choose(true, cards[at].suggested),
    undo: () => go(steps.pop().place),
    back: () => go(at - 1),
    next: () => go(at + 1),
    save,
  };
  const keys = new Map(Object.entries({
    k: "keep", d: "drop", s: "suggested", u: "undo", arrowleft: "back", arrowright: "next",
  }));
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  byId("other").addEventListener("submit", chooseTyped);
  document.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.repeat && !key.startsWith("arrow")) return; // A held key must decide nothing unseen.
    if (event.target === byId("label")) {
      if (key === "escape") byId("label").blur();
    } else if (key === "l") {
      event.preventDefault();
      byId("label").focus();
    } else if (keys.has(key) && !byId(keys.get(key)).hidden) {
      byId(keys.get(key)).click();
    }
  });
  byId("labels-known").append(...labels.map((label) => new Option(label, label)));
  // The page may be open in another tab, whose choices must not be written over.
  window.addEventListener("storage", () => {
    ({ steps } = recall());
    show();
  });
  ({ steps, at } = recall());
  byId("review").hidden = false;
  show();
})();
