const all = selector => [...document.querySelectorAll(selector)];
const players = all("audio"), rows = all("#findings tbody tr"), headers = all("#findings th");
const search = document.querySelector("#search"), kindButtons = all("#kinds button");
const folded = text => text.normalize("NFKC").toLowerCase();
const wording = new Map(rows.map(row => [row, folded(row.textContent)]));
const order = new Intl.Collator(undefined, { numeric: true });
let chosenKind = null;

function filter() {
  const wanted = folded(search.value.trim());
  for (const row of rows) {
    row.hidden = (chosenKind !== null && row.dataset.kind !== chosenKind) || !wording.get(row).includes(wanted);
  }
  for (const player of players) if (player.closest("[hidden]")) player.pause();
  document.querySelector("#shown").textContent = rows.filter(row => !row.hidden).length.toLocaleString("en");
}

function chooseKind(button) {
  chosenKind = chosenKind === button.textContent ? null : button.textContent;
  for (const other of kindButtons) other.ariaPressed = other.textContent === chosenKind;
  filter();
}

function sortBy(header, column) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of headers) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  rows.sort((a, b) => sign * order.compare(a.cells[column].textContent, b.cells[column].textContent));
  document.querySelector("#findings tbody").append(...rows);
}

if (search) search.oninput = filter;
for (const button of kindButtons) button.onclick = () => chooseKind(button);
headers.forEach((header, column) => header.onclick = () => sortBy(header, column));
for (const player of players) player.onplay = () => players.forEach(other => other === player || other.pause());
