import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";

const ROW_HEIGHT = 22;
const SPARE_ROWS = 12;
const STEADY_MS = 6000; // Longer than the longest pause between snapshots.

interface Props<Row> {
  label: string;
  rows: Row[];
  visibleRows: number;
  /** Shrink only after a while, so that rows which come and go do not shake what lies below. */
  steady?: boolean;
  keyOf: (row: Row) => string;
  draw: (row: Row) => ComponentChildren;
}

/** A scrolling list that has elements only for the rows in sight. */
export function VirtualList<Row>({ label, rows, visibleRows, steady, keyOf, draw }: Props<Row>) {
  const [top, setTop] = useState(0);
  const shown = Math.min(rows.length, visibleRows);
  const [tallest, setTallest] = useState(0);
  useEffect(() => {
    if (!steady) return;
    if (shown >= tallest) return setTallest(shown);
    const timer = setTimeout(() => setTallest(shown), STEADY_MS);
    return () => clearTimeout(timer);
  }, [steady, shown, tallest]);
  const first = Math.max(0, Math.min(top, rows.length - visibleRows) - SPARE_ROWS);
  return (
    <div
      class="tl-list"
      style={{ minHeight: tallest * ROW_HEIGHT, maxHeight: visibleRows * ROW_HEIGHT }}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT))}
    >
      <div
        role="list"
        aria-label={label}
        style={{ height: rows.length * ROW_HEIGHT, paddingTop: first * ROW_HEIGHT }}
      >
        {rows.slice(first, first + visibleRows + 2 * SPARE_ROWS).map((row) => (
          <div key={keyOf(row)} role="listitem" class="tl-row" style={{ height: ROW_HEIGHT }}>
            {draw(row)}
          </div>
        ))}
      </div>
    </div>
  );
}
