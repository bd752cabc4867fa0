/** What is in sight of a graph when some of its groups are folded. */

import { groupBy } from "../format";
import type { Flag, Graph, GraphNode, SiteIndex } from "../snapshot";

/** A node, or a folded group of them. */
export interface Box {
  id: string;
  label: string;
  /** The open group that it lies in. */
  parent: number | null;
  /** The group that it stands for. */
  group: number | null;
  members: GraphNode[];
  leaf: boolean;
  devices: string[];
}

export interface Link {
  from: Box;
  to: Box;
  /** Where the gradient crosses devices, as "cuda:1 → cuda:0". */
  transfer: string | null;
  /** How many more links from the same leaf it stands for. */
  others: number;
}

export interface Sight {
  boxes: Box[];
  links: Link[];
  openGroups: number[];
  /** The box of each node. */
  boxOf: Box[];
}

const MOST_LINKS_FROM_A_LEAF = 3;

/** A weight that every step uses gets one link: the rest would be a tangle, and slow to route. */
function thinned(links: Link[]): Link[] {
  return [...groupBy(links, (link) => link.from)].flatMap(([from, all]) =>
    from.leaf && all.length > MOST_LINKS_FROM_A_LEAF ? { ...all[0], others: all.length - 1 } : all,
  );
}

export function linkLabel({ transfer, others }: Link): string {
  return [transfer, others > 0 && `and ${others} more`].filter(Boolean).join(", ");
}

export function inSight({ nodes, groups }: Graph, isOpen: (group: number) => boolean): Sight {
  // A group comes after its parent, so one pass finds the outermost fold around each.
  const foldedInto: (number | null)[] = [];
  groups.forEach(({ parent }, index) => {
    const outer = parent === null ? null : foldedInto[parent];
    foldedInto.push(outer ?? (isOpen(index) ? null : index));
  });

  const boxes = new Map<string, Box>();
  const boxOf = nodes.map((node, index) => {
    const group = node.group === null ? null : foldedInto[node.group];
    const id = group === null ? `n${index}` : `g${group}`;
    if (!boxes.has(id)) {
      const { label } = group === null ? node : groups[group];
      const parent = group === null ? node.group : groups[group].parent;
      const leaf = group === null && node.leaf;
      boxes.set(id, { id, label, parent, group, leaf, members: [], devices: [] });
    }
    const box = boxes.get(id)!;
    box.members.push(node);
    if (!box.devices.includes(node.device)) box.devices.push(node.device);
    return box;
  });

  const links = new Map<string, Link>();
  nodes.forEach((node, index) => {
    for (const input of node.inputs) {
      const [from, to] = [boxOf[input], boxOf[index]];
      const key = `${from.id} ${to.id}`;
      if (from === to || links.get(key)?.transfer) continue;
      const { device } = nodes[input];
      const transfer = device === node.device ? null : `${node.device} → ${device}`;
      links.set(key, { from, to, transfer, others: 0 });
    }
  });
  const openGroups = groups.flatMap((_, index) => (foldedInto[index] === null ? [index] : []));
  return { boxes: [...boxes.values()], links: thinned([...links.values()]), openGroups, boxOf };
}

export interface State {
  /** The share of its nodes that backward has run. */
  progress: number;
  /** Whether backward is in it now. */
  current: boolean;
  held: number;
  saved: number;
  norm: number | null;
  flag: Flag | null;
  shape: number[] | null;
  site: SiteIndex;
}

/** A box once `turns` nodes of the backward pass have run; null means as things are now. */
export function stateOf({ members }: Box, turns: number | null): State {
  const hasRun = ({ turn }: GraphNode) => turn !== null && (turns === null || turn < turns);
  const run = members.filter(hasRun);
  const output = members.findLast((node) => !node.leaf) ?? members[0];
  const flagged = (flag: Flag) => run.some((node) => node.flag === flag);
  let [saved, held] = [0, 0];
  for (const node of members) {
    saved += node.saved;
    if (!node.released || (node.turn !== null && !hasRun(node))) held += node.saved;
  }
  return {
    progress: run.length / members.length,
    current: turns !== null && run.some((node) => node.turn === turns - 1),
    held,
    saved,
    norm: hasRun(output) ? output.norm : null,
    flag: (["nan", "inf", "zero"] as const).find(flagged) ?? null,
    shape: output.shape,
    site: output.site,
  };
}
