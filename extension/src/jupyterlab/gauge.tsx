import { Widget } from "@lumino/widgets";
import { render } from "preact";
import * as format from "../format";
import type { Device } from "../snapshot";
import type { Feed } from "./feed";

const MOST_GAUGES = 4;

function describe({ name, card, simulated, allocated, capacity, peak }: Device): string {
  const [used, most, all] = [allocated, peak ?? 0, capacity ?? 0].map(format.bytes);
  return `${name} (${simulated ? "simulated " : ""}${card}): ${used} of ${all}, peak ${most}`;
}

/** A gauge of each GPU's memory. */
export class Gauge extends Widget {
  constructor(private readonly openPanel: () => void) {
    super();
    this.id = "tensorlab-gauge";
  }

  follow(feed: Feed | null): void {
    const devices = feed?.recording ? (feed.snapshot?.devices ?? []) : [];
    const gpus = devices.filter((device) => device.capacity !== null);
    render(
      gpus.length > 0 && (
        <button class="tl-gauge" title={gpus.map(describe).join("\n")} onClick={this.openPanel}>
          {gpus.slice(0, MOST_GAUGES).map(({ name, allocated, capacity }) => (
            <span>
              {name}
              <span class="tl-gauge-bar">
                <i style={{ width: `${(100 * allocated) / capacity!}%` }} />
              </span>
              {format.bytes(allocated)}
            </span>
          ))}
          {gpus.length > MOST_GAUGES && <span>+{gpus.length - MOST_GAUGES}</span>}
        </button>
      ),
      this.node,
    );
  }
}
