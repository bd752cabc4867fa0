/** The bundle that widgets and HTML reports load. */

import type { Layout } from "../snapshot";
import { clear, show } from "./mount";

export { show };

interface Model {
  get(name: "_snapshot"): string;
  get(name: "_arrangement"): Layout;
  on(event: string, callback: () => void): void;
  off(event: string, callback: () => void): void;
}

/** Keep `element` showing an anywidget model, and return what undoes that. */
export function showWidget(model: Model, element: HTMLElement): () => void {
  const draw = () => show(element, JSON.parse(model.get("_snapshot")), model.get("_arrangement"));
  model.on("change:_snapshot", draw);
  draw();
  return () => {
    model.off("change:_snapshot", draw);
    clear(element);
  };
}
