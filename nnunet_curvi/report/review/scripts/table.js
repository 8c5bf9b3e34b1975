// A table that its headings sort.

const compareText = new Intl.Collator(undefined, {numeric: true}).compare;

/** A column has a `title` and a `value` to sort by, and may `show` it otherwise. */
class SortableTable {
  constructor(table, columns, onSort) {
    Object.assign(this, {table, columns, sortedBy: null, sign: 1});
    table.tHead.append(
      element(
        "tr",
        {},
        ...columns.map(column => {
          const button = element("button", {title: column.meaning ?? ""}, column.title);
          const heading = this.cellOf("th", column, button);
          button.onclick = () => {
            this.sign = this.sortedBy === column ? -this.sign : column.isNumber ? -1 : 1;
            this.sortedBy = column;
            for (const other of heading.parentNode.cells) other.ariaSort = null;
            heading.ariaSort = this.sign > 0 ? "ascending" : "descending";
            onSort();
          };
          return heading;
        }),
      ),
    );
  }

  cellOf(tag, {isNumber, isPrintOnly, area = "auto"}, content) {
    const className = isNumber ? "number" : isPrintOnly ? "print-only" : "";
    return element(tag, {className, style: `grid-area: ${area}`}, content);
  }

  /** Items without a value come last either way. */
  sorted(items) {
    const value = this.sortedBy?.value;
    const compare = (a, b) =>
      (a === null) - (b === null) ||
      this.sign * (typeof a === "string" ? compareText(a, b) : a - b);
    return value ? [...items].sort((a, b) => compare(value(a), value(b))) : items;
  }

  rowOf(item) {
    return element(
      "tr",
      {},
      ...this.columns.map(column => {
        const cell = this.cellOf("td", column, (column.show ?? column.value)(item) ?? "");
        return Object.assign(cell, {title: column.hint?.(item) ?? cell.textContent});
      }),
    );
  }
}
