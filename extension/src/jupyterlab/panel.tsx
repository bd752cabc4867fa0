import { Widget } from "@lumino/widgets";
import { render } from "preact";
import type { Feed } from "./feed";
import { icon } from "./icon";
import { loadViews } from "./views";

/** The side panel, which shows the dashboard of the active notebook. */
export class Panel extends Widget {
  private readonly heading = this.node.appendChild(document.createElement("div"));
  private readonly body = this.node.appendChild(document.createElement("div"));
  private feed: Feed | null = null;

  constructor(private readonly turnOn: () => void) {
    super();
    this.id = "tensorlab-panel";
    this.title.icon = icon;
    this.title.caption = "tensorlab";
    this.addClass("tl-panel");
  }

  follow(feed: Feed | null): void {
    this.feed = feed;
    this.update();
  }

  protected onAfterShow(): void {
    this.update();
  }

  protected onUpdateRequest(): void {
    if (this.isVisible) void this.draw();
  }

  private async draw(): Promise<void> {
    const views = await loadViews();
    const { feed } = this;
    const turnOn = (
      <button class="jp-Button jp-mod-styled jp-mod-accept" onClick={this.turnOn}>
        Turn on
      </button>
    );
    render(
      <>
        <h2 class="tl-panel-title">
          tensorlab <span>{feed?.notebook.title.label}</span>
        </h2>
        {!feed && <p class="tl-panel-note">Open a notebook to see its tensors.</p>}
        {feed && !feed.recording && (
          <p class="tl-panel-note">
            {feed.snapshot
              ? "The lab is off. This is its last recording."
              : "See where this notebook's tensors are, what they cost and how gradients flow."}
            {turnOn}
          </p>
        )}
      </>,
      this.heading,
    );
    if (feed?.snapshot) views.show(this.body, feed.snapshot, "dashboard");
    else views.clear(this.body);
  }
}
