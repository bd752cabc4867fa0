/** Arranges a device's tensors under the modules and containers in their names. */

import { groupBy, naturally, sum } from "../format";
import type { TensorRow } from "../snapshot";

export type Order = "size" | "name" | "made";

export interface Branch {
  key: string;
  label: string;
  depth: number;
  bytes: number;
  tensors: TensorRow[];
  /** Empty for a tensor. */
  children: Branch[];
}

const COMPARE: Record<Order, (a: Branch, b: Branch) => number> = {
  size: (a, b) => b.bytes - a.bytes,
  name: (a, b) => naturally(a.label, b.label),
  made: () => 0,
};

function join(parts: string[]): string {
  return parts.join("").replace(/^[. ]/, "");
}

/** How many leading parts the paths have in common, given that they share `known`. */
function commonLength(tensors: TensorRow[], known: number): number {
  const [{ path }] = tensors;
  let length = known;
  while (length < path.length && tensors.every((each) => each.path[length] === path[length])) {
    length += 1;
  }
  return length;
}

export function tree(tensors: TensorRow[], order: Order, from = 0, depth = 0): Branch[] {
  // A tensor whose whole name is the group's, as `w` beside `w.grad`, gets a row of its own,
  // as does each line's unnamed storages.
  const groups = groupBy(tensors, ({ path, shape }) =>
    from === 0 || (shape && from < path.length) ? path[from] : {},
  );
  const branches = [...groups.values()].map((members, position): Branch => {
    const { path } = members[0];
    const until = commonLength(members, from);
    return {
      key: join(path.slice(0, until)) + (members.length > 1 ? "" : `#${position}`),
      label: join(until > from ? path.slice(from, until) : path.slice(-1)),
      depth,
      bytes: sum(members, (tensor) => tensor.counted),
      tensors: members,
      children: members.length > 1 ? tree(members, order, until, depth + 1) : [],
    };
  });
  return branches.sort(COMPARE[order]);
}

export function flatten(branches: Branch[], isOpen: (branch: Branch) => boolean): Branch[] {
  return branches.flatMap((branch) =>
    branch.children.length && isOpen(branch)
      ? [branch].concat(flatten(branch.children, isOpen))
      : branch,
  );
}
