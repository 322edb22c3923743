// Putting rows on the page. Users' text goes in only as text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const isSame = (a, b) => a?.split === b?.split && a?.id === b?.id;
export const valueOf = (row, field) => row.edit[field] ?? (field === "text" ? row.was : row.speaker);
export const takeable = (row) => (row.stretches ?? []).filter((stretch) => stretch.taken !== null);

function stateOf({ edit }) {
  if (edit.drop) return "dropped";
  return Object.values(edit).some((value) => value !== null && value !== false) ? "edited" : "";
}

export function showList(list, row, isSearch, onChoose) {
  const items = list.rows.map((listed, at) => {
    const shown = isSame(listed, row) ? row : listed;
    const notes = [stateOf(shown), listed.kind].filter(Boolean).map((note) => ` · ${note}`);
    const item = element(
      "li",
      { className: stateOf(shown), onclick: () => onChoose(list.start + at) },
      element("span", { className: "note" }, element("bdi", {}, listed.id), ...notes),
      element("span", { dir: "auto" }, valueOf(shown, "text") || "—"),
    );
    if (shown === row) item.setAttribute("aria-current", "true");
    return item;
  });
  $("list").replaceChildren(...items);
  const at = list.rows.findIndex((listed) => isSame(listed, row));
  if (at >= 0) $("list").scrollTop = items[at].offsetTop - $("list").offsetTop - $("list").clientHeight / 2;
  const place = at < 0 ? "Rows:" : `Row ${(list.start + at + 1).toLocaleString("en")} of`;
  const rest = isSearch ? " found" : list.doubtful ? `. The first ${list.doubtful.toLocaleString("en")} are in doubt.` : "";
  $("count").textContent = `${place} ${list.total.toLocaleString("en")}${rest}`;
}

export function showRow(row, drafts, onTake) {
  Object.assign($("row"), { hidden: false, className: stateOf(row) });
  $("name").textContent = row.id;
  $("split").textContent = row.split;
  $("state").textContent = stateOf(row);
  const outdated = row.outdated.map((line) => ["other correction", `has this id but another text, and stays in the file.${line.drop ? " If no row has that text, it drops this one, unless you edit it or press D twice." : ""} ${JSON.stringify(line)}`]);
  const findings = [...row.findings, ...outdated];
  $("findings").replaceChildren(...findings.map(([kind, detail]) => element("li", {}, element("b", {}, kind), " ", detail)));
  const { times } = row;
  $("times").textContent = times ? `${times.start.toFixed(2)} to ${times.end.toFixed(2)} s` : `No sound: ${row.fault}`;
  $("was").hidden = row.edit.text === null;
  $("was").lastElementChild.textContent = row.was;
  for (const field of ["text", "speaker"]) {
    const draft = drafts.get(row, field), value = draft?.value ?? valueOf(row, field);
    if ($(field).value !== value) $(field).value = value; // which would move the caret
    $(field).classList.toggle("unsaved", Boolean(draft));
  }
  showDifferences(row, onTake);
}

function showDifferences(row, onTake) {
  $("compared").hidden = !row.stretches;
  const written = [], heard = [];
  let number = 0;
  for (const stretch of row.stretches ?? []) {
    if (stretch.taken === null) {
      written.push(stretch.written);
      heard.push(stretch.heard);
      continue;
    }
    const at = number++, button = { title: "Take what was heard", onclick: () => onTake(at) };
    written.push(" ", element("del", {}, stretch.written.trim() || "∅"), " ");
    heard.push(" ", element("button", button, element("kbd", {}, `${number}`), stretch.heard.trim() || "∅"), " ");
  }
  $("written").replaceChildren(...written);
  $("heard").replaceChildren(...heard);
}
