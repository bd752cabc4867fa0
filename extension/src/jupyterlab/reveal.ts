import { Notification } from "@jupyterlab/apputils";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Site } from "../snapshot";

/** Put the cursor on a line of a cell. */
export async function reveal({ content: notebook }: NotebookPanel, site: Site): Promise<void> {
  const index = notebook.widgets.findIndex((cell) => cell.model.id === site.cell);
  if (index < 0) {
    Notification.info(`${site.label} is no longer in this notebook.`, { autoClose: 4000 });
    return;
  }
  const cell = notebook.widgets[index];
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  cell.inputHidden = false;
  await notebook.scrollToItem(index, "smart");
  await cell.ready;
  notebook.mode = "edit";
  const editor = cell.editor!;
  const position = { line: Math.min(site.line, editor.lineCount) - 1, column: 0 };
  editor.setCursorPosition(position);
  editor.focus();
  editor.revealPosition(position);
}
