import type { IRenderMime } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";
import { unpack, type Layout } from "../snapshot";
import { loadViews } from "./views";

const MIME_TYPE = "application/vnd.tensorlab.snapshot+json";

/** A snapshot that is stored in the notebook, and so needs no kernel. */
class SavedView extends Widget implements IRenderMime.IRenderer {
  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const { layout, packed } = model.data[MIME_TYPE] as { layout: Layout; packed: string };
    const [views, snapshot] = await Promise.all([loadViews(), unpack(packed)]);
    if (this.isDisposed) return;
    views.show(this.node, snapshot, layout);
    this.disposed.connect(() => views.clear(this.node));
  }
}

export const savedViews: IRenderMime.IRendererFactory = {
  mimeTypes: [MIME_TYPE],
  // An untrusted notebook gets the plain table that is stored beside it.
  safe: false,
  createRenderer: () => new SavedView(),
};
