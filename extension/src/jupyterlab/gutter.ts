/** Marks beside the lines that allocate, copy, wait or have a finding. */

import { RangeSet, StateEffect, StateField } from "@codemirror/state";
import { GutterMarker, gutter, type EditorView } from "@codemirror/view";
import type { CodeMirrorEditor } from "@jupyterlab/codemirror";
import type { Notebook } from "@jupyterlab/notebook";
import { groupBy } from "../format";
import type { LineMark, Snapshot } from "../snapshot";

class Marker extends GutterMarker {
  constructor(
    private readonly kind: LineMark["kind"],
    private readonly text: string,
  ) {
    super();
  }

  eq(other: Marker): boolean {
    return other.kind === this.kind && other.text === this.text;
  }

  toDOM(): HTMLElement {
    const element = document.createElement("span");
    element.className = `tl-mark tl-mark-${this.kind}`;
    element.title = this.text;
    return element;
  }
}

const replaceMarkers = StateEffect.define<RangeSet<Marker>>();
const markers = StateField.define<RangeSet<Marker>>({
  create: () => RangeSet.empty,
  update: (current, { effects, changes }) =>
    effects.find((effect) => effect.is(replaceMarkers))?.value ?? current.map(changes),
});
const extension = [
  markers,
  gutter({ class: "tl-gutter", markers: (view) => view.state.field(markers) }),
];
const shown = new WeakMap<EditorView, string>();

function mark(editor: CodeMirrorEditor, marks: LineMark[], sites: Snapshot["sites"]): void {
  const view = editor.editor;
  const description = marks.map(({ site, text }) => `${sites[site].line} ${text}`).join("\n");
  if (description === (shown.get(view) ?? "")) return;
  if (!shown.has(view)) editor.injectExtension(extension);
  shown.set(view, description);

  const { doc } = view.state;
  const ranges = [...groupBy(marks, ({ site }) => sites[site])]
    // The cell may have been edited since it ran.
    .filter(([{ line, code }]) => line <= doc.lines && doc.line(line).text.trim().startsWith(code))
    .map(([{ line }, members]) => {
      const text = members.map((each) => each.text).join("\n");
      return new Marker(members[0].kind, text).range(doc.line(line).from);
    });
  view.dispatch({ effects: replaceMarkers.of(RangeSet.of(ranges, true)) });
}

const latest = new WeakMap<Notebook, Snapshot | null>();
const awaited = new WeakSet<object>();

/** Show a snapshot's marks in a notebook's cells, or with null, take them away. */
export function markCells(notebook: Notebook, snapshot: Snapshot | null): void {
  latest.set(notebook, snapshot);
  const sites = snapshot?.sites ?? [];
  const byCell = groupBy(snapshot?.marks ?? [], ({ site }) => sites[site].cell);
  for (const cell of notebook.widgets) {
    const marks = byCell.get(cell.model.id) ?? [];
    if (cell.editor) {
      mark(cell.editor as CodeMirrorEditor, marks, sites);
    } else if (marks.length && !awaited.has(cell)) {
      // A cell gets its editor only once it has been scrolled to.
      awaited.add(cell);
      void cell.ready.then(() => markCells(notebook, latest.get(notebook) ?? null));
    }
  }
}
