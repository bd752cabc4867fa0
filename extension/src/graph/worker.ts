/** Runs Graphviz off the page's thread, where a layout that takes too long can be ended. */

import { instance } from "@viz-js/viz";

const graphviz = instance();

self.onmessage = async ({ data: dot }: MessageEvent<string>) => {
  try {
    self.postMessage((await graphviz).renderString(dot, { format: "json0" }));
  } catch {
    self.postMessage(null);
  }
};
