// Helpers that make elements and format text. Whatever comes from the farm is inserted as text, and
// never as markup.

const PAGE_ROWS = 50;

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const count = (number) => number.toLocaleString("en");

export function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** unit).toFixed(unit ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][unit]}`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

// Leaves alone what has not changed, so that a selection, the focus and a click survive an update.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const alike = old.childNodes.length > 0 && old.childNodes.length === fresh.childNodes.length;
  if (!alike || !old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const children = [...fresh.childNodes];
  [...old.childNodes].forEach((child, i) => update(child, children[i]));
}

function fill(parent, children) {
  if (parent.childNodes.length !== children.length) return parent.replaceChildren(...children);
  [...parent.childNodes].forEach((child, i) => update(child, children[i]));
}

export function showFigures(list, figures) {
  fill(list, Object.entries(figures).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

// A table that shows one page of its rows. A column is [heading, row => content, class].
export class Table {
  constructor(place, columns, ifEmpty) {
    Object.assign(this, { place, columns, ifEmpty, page: 0, rows: [] });
  }

  show(rows) {
    this.rows = rows;
    if (rows.length === 0) return fill(this.place, [element("p", { className: "quiet" }, this.ifEmpty)]);
    this.page = Math.min(this.page, Math.ceil(rows.length / PAGE_ROWS) - 1);
    const first = this.page * PAGE_ROWS;
    const shown = rows.slice(first, first + PAGE_ROWS);
    const line = (tag, content) => element("tr", {}, ...this.columns.map((column) =>
      element(tag, { className: column[2] ?? "" }, content(column))));
    const table = element("table", {},
      element("thead", {}, line("th", (column) => column[0])),
      element("tbody", {}, ...shown.map((row) => line("td", (column) => column[1](row)))));
    const pager = element("p", { className: "pager" },
      this.turner("Previous", -1, first === 0),
      `${count(first + 1)} to ${count(first + shown.length)} of ${count(rows.length)}`,
      this.turner("Next", 1, first + shown.length === rows.length));
    fill(this.place, [element("div", { className: "scroll" }, table), ...(rows.length > PAGE_ROWS ? [pager] : [])]);
  }

  turner(label, step, disabled) {
    const onclick = () => {
      this.page += step;
      this.show(this.rows);
    };
    return element("button", { disabled, onclick }, label);
  }
}
