/** One GPU's memory as a stacked area chart. */

import * as Plot from "@observablehq/plot";
import * as format from "../format";
import { KINDS, type Memory, type Sample, type Track } from "../snapshot";

const QUIET = "var(--tl-quiet)";
const STEP_LABELS = 4;
const CELL_LABELS = 10;

export const kindColour = (kind: number) => `var(--tl-${KINDS[kind]})`;

/** Round numbers of KiB, MiB or GiB, which decimal ticks would not be. */
function byteTicks(top: number): number[] {
  const step = 2 ** Math.ceil(Math.log2(top / 4));
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}

interface Subject {
  track: Track;
  samples: Sample[];
  capacity: number | null;
  memory: Memory;
  picked: number | null;
}

export function memoryPlot({
  track,
  samples,
  capacity,
  memory,
  picked,
}: Subject): Plot.PlotOptions {
  const { peak, held_from } = track;
  const [start, last] = [samples[0][0], samples[samples.length - 1][0]];
  // The latest sample lasts until now, and needs some width to be seen.
  const end = last + Math.max(1, (last - start) / 100);
  const points: Sample[] = [...samples, samples[samples.length - 1].with(0, end) as Sample];
  const inRange = (tick: number) => tick >= start && tick <= end;

  const highest = Math.max(peak.bytes, 4, ...points.map(([, reserved]) => reserved));
  // A small model on a large card would be a flat line under a scale that reached capacity.
  const limit = capacity !== null && capacity <= 4 * highest ? [capacity] : [];
  const top = Math.max(highest, ...limit) * 1.1;
  const layers = points.flatMap(([tick, , ...kinds]) =>
    kinds.map((bytes, kind) => ({ tick, kind, bytes })),
  );

  const cells = memory.cells.filter((cell) => inRange(cell.tick));
  const roomy = cells.filter(
    (cell, index) => (cells[index + 1]?.tick ?? end) - cell.tick > (end - start) / CELL_LABELS,
  );
  const steps = memory.steps.filter(([, tick]) => inRange(tick));
  const labelled = steps.filter(
    (_, index) => (index + 1) % Math.ceil(steps.length / STEP_LABELS) === 0,
  );
  const stepAt = new Map(labelled.map(([number, tick]) => [tick, `step ${format.whole(number)}`]));
  const peaks = inRange(peak.tick) ? [peak] : [];
  const peakIsLate = peak.tick > (start + end) / 2;

  const marks = [
    Plot.areaY(layers, { x: "tick", y: "bytes", fill: "kind", curve: "step-after" }),
    Plot.line(points as [number, number][], {
      curve: "step-after",
      stroke: QUIET,
      strokeWidth: 1,
      strokeDasharray: "3,3",
    }),
    Plot.ruleY(limit, { stroke: "var(--tl-error)" }),
    Plot.text(limit, {
      y: (bytes) => bytes,
      text: () => "capacity",
      frameAnchor: "right",
      dy: -7,
      fill: "var(--tl-error)",
    }),
    Plot.ruleX(steps, { x: ([, tick]) => tick, y1: 0, y2: 0, insetBottom: -3, stroke: QUIET }),
    Plot.ruleX(cells, { x: "tick", stroke: QUIET, strokeOpacity: 0.4, insetTop: -12 }),
    Plot.text(roomy, { x: "tick", text: "label", frameAnchor: "top-left", dx: 3, dy: -13 }),
    Plot.dot(peaks, { x: "tick", y: "bytes", r: 2.5, fill: "var(--tl-text)" }),
    Plot.text(peaks, {
      x: "tick",
      y: "bytes",
      text: () => `peak ${format.bytes(peak.bytes)}`,
      textAnchor: peakIsLate ? "end" : "start",
      dx: peakIsLate ? -5 : 5,
      dy: -8,
      fill: "var(--tl-text)",
      stroke: "var(--tl-surface)",
    }),
  ];
  if (!steps.length) {
    marks.push(Plot.text(["allocations and frees →"], { frameAnchor: "bottom-right", dy: 16 }));
  }
  if (picked !== null && inRange(picked)) {
    marks.push(Plot.ruleX([picked], { stroke: "var(--tl-accent)", strokeWidth: 1.5 }));
  }
  if (picked !== null && held_from > start) {
    marks.push(
      Plot.ruleY([0], { x1: held_from, x2: end, stroke: "var(--tl-accent)", strokeWidth: 3 }),
    );
  }
  return {
    marginLeft: 52,
    marginRight: 26,
    marginTop: 16,
    marginBottom: 22,
    x: {
      domain: [start, end],
      label: null,
      ticks: [...stepAt.keys()],
      tickSize: 5,
      tickFormat: (tick: number) => stepAt.get(tick),
    },
    y: {
      domain: [0, top],
      label: null,
      ticks: byteTicks(top),
      tickSize: 0,
      tickFormat: format.bytes,
      grid: true,
    },
    color: {
      type: "categorical",
      domain: [...KINDS.keys()],
      range: [...KINDS.keys()].map(kindColour),
    },
    marks,
  };
}
