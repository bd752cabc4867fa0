/** How a view asks JupyterLab to show a line. A DOM event, since a widget has its own bundle. */

import type { Site } from "./snapshot";

const EVENT = "tensorlab:jump";

export function canJump(site: Site): boolean {
  return site.cell !== null && "tensorlabJumps" in document.documentElement.dataset;
}

export function requestJump(from: EventTarget, site: Site): void {
  from.dispatchEvent(new CustomEvent(EVENT, { bubbles: true, detail: site }));
}

export function serveJumps(jump: (from: Node, site: Site) => void): void {
  document.documentElement.dataset.tensorlabJumps = "";
  document.addEventListener(EVENT, (event) =>
    jump(event.target as Node, (event as CustomEvent<Site>).detail),
  );
}
