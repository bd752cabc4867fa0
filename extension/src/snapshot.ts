/** What Python sends. `tensorlab/lab/_snapshots/` writes it; the views only draw it. */

export const VERSION = 1;

export const KINDS = ["parameter", "gradient", "optimizer", "saved", "other"] as const;

/** An index into `Snapshot.sites`, or null where no line of the user's is known. */
export type SiteIndex = number | null;

export interface Site {
  label: string;
  code: string;
  line: number;
  cell: string | null;
}

export interface Device {
  name: string;
  card: string;
  simulated: boolean;
  capacity: number | null;
  allocated: number;
  peak: number | null;
}

export interface Amount {
  count: number;
  bytes: number;
}

export interface Headline {
  memory: { device: string; change: number }[];
  transfers: Amount;
  nodes: number;
}

export interface TensorRow {
  /** Its name, in steps such as "model", ".layers" and "[0]". */
  path: string[];
  aliases: string[];
  device: string;
  /** Null for storages that no name reaches. */
  shape: number[] | null;
  storages?: number;
  dtype: string;
  bytes: number;
  /** What the row adds to totals: its storage's size, or nothing if another row has that. */
  counted: number;
  shares: string | null;
  gradient: "none" | "wanted" | "held" | "tracked";
  change: "made" | "moved" | null;
  site: SiteIndex;
}

export interface Placement {
  tensors: TensorRow[];
  omitted: number;
  /** The search for names met one of its limits. */
  incomplete: boolean;
  changes: Record<"made" | "moved" | "freed", Amount> | null;
}

export interface Holder extends Amount {
  /** An index into `KINDS`. */
  kind: number;
  site: SiteIndex;
}

/** A tick is one allocation or free. The bytes of each kind are in the order of `KINDS`. */
export type Sample = [tick: number, reserved: number, ...kinds: number[]];

export type Lifetime = [
  from: number,
  until: number | null,
  kind: number,
  site: SiteIndex,
  count: number,
  bytes: number,
];

export interface Track {
  device: string;
  samples: Sample[];
  peak: { tick: number; bytes: number; holders: Holder[] | null };
  /** From this tick on, `samples` and `lifetimes` have every change. */
  held_from: number;
  lifetimes: Lifetime[];
}

export interface CellMemory {
  site: SiteIndex;
  label: string;
  tick: number;
  devices: Record<string, { change: number; peak: number }>;
}

export interface Memory {
  tracks: Track[];
  steps: [number: number, tick: number][];
  cells: CellMemory[];
}

export interface Timed {
  seconds: number;
  modelled: boolean;
  site: SiteIndex;
}

export interface CopyRow extends Timed, Amount {
  source: string;
  target: string;
  op: string;
  /** For a collective: the seconds spent until the last rank joined, and which that was. */
  waited: number;
  waited_for: number | null;
  host_memory: "pinned" | "pageable" | null;
}

export interface WaitRow extends Timed {
  op: string;
  device: string;
  count: number;
}

export interface Span extends Timed {
  lane: string;
  kind: "copy" | "kernel" | "wait";
  name: string;
  start: number;
}

export interface FusedKernel {
  site: SiteIndex;
  ops: { op: string; site: SiteIndex }[];
  source: string;
}

export interface Transfers {
  copies: CopyRow[];
  waits: WaitRow[];
  fused: FusedKernel[];
  spans: Span[];
  /** How many earlier copies, kernels and waits the timeline leaves out. */
  dropped: number;
}

export type Flag = "nan" | "inf" | "zero";

export interface GraphNode {
  label: string;
  leaf: boolean;
  group: number | null;
  inputs: number[];
  device: string;
  shape: number[] | null;
  saved: number;
  released: boolean;
  /** Its turn in the backward pass, if it has run. */
  turn: number | null;
  norm: number | null;
  flag: Flag | null;
  site: SiteIndex;
}

export interface GraphGroup {
  /** The same from one step to the next, so that what the reader opened stays open. */
  key: string;
  label: string;
  parent: number | null;
  open: boolean;
}

export interface Graph {
  nodes: GraphNode[];
  groups: GraphGroup[];
  omitted: number;
}

export interface Finding {
  kind: string;
  severity: "error" | "warning" | "hint";
  message: string;
  fix: string;
  count: number;
  site: SiteIndex;
}

export interface LineMark {
  site: number;
  kind: "allocates" | "copies" | "waits" | "finding";
  text: string;
}

export interface Snapshot {
  version: number;
  /** Shared by the snapshots of one run of a cell. */
  id: string;
  running: boolean;
  sites: Site[];
  devices: Device[];
  headline: Headline;
  placement: Placement;
  memory: Memory;
  transfers: Transfers;
  graph: Graph;
  findings: Finding[];
  notes: string[];
  marks: LineMark[];
}

export type ViewName = "placement" | "memory" | "transfers" | "graph" | "findings";

/** One view alone, all of them under tabs, or the line under a cell, closed or open at first. */
export type Layout = ViewName | "dashboard" | "line" | "open-line";

/** Read a snapshot that was deflated and base64-encoded to be stored in a notebook. */
export async function unpack(packed: string): Promise<Snapshot> {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}
