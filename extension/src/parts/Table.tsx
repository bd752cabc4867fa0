import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { whole } from "../format";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** Makes it a column of figures, by which the table can be sorted. */
  figure?: (row: Row) => number;
  /** Takes the width that the others leave. */
  wide?: boolean;
  /** Hidden in a narrow panel. */
  minor?: boolean;
}

interface Props<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  /** How many rows are shown until the reader asks for all. */
  limit?: number;
}

export function Table<Row>({ label, columns, rows, limit = 8 }: Props<Row>) {
  const [sortedBy, sortBy] = useState<string>();
  const [showsAll, showAll] = useState(false);
  const figure = columns.find((column) => column.title === sortedBy)?.figure;
  const sorted = figure ? rows.toSorted((a, b) => figure(b) - figure(a)) : rows;
  const classOf = (column: Column<Row>) =>
    [column.figure && "tl-figure", column.wide && "tl-wide", column.minor && "tl-minor"]
      .filter(Boolean)
      .join(" ");
  return (
    <div class="tl-table">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                class={classOf(column)}
                aria-sort={column.title === sortedBy ? "descending" : undefined}
              >
                {column.figure ? (
                  <button onClick={() => sortBy(column.title)}>{column.title}</button>
                ) : (
                  column.title
                )}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {(showsAll ? sorted : sorted.slice(0, limit)).map((row) => (
            <tr>
              {columns.map((column) => (
                <td class={classOf(column)}>{column.cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > limit && (
        <button class="tl-more" onClick={() => showAll(!showsAll)}>
          {showsAll ? "Show fewer" : `Show all ${whole(rows.length)}`}
        </button>
      )}
    </div>
  );
}
