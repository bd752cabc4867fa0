/** Asks Graphviz where things go. It is told sizes only, so the user's text never enters DOT. */

import { groupBy } from "../format";
import type { GraphGroup } from "../snapshot";
import { linkLabel, type Box, type Sight } from "./boxes";

const POINTS_PER_INCH = 72;
const LONGEST_LABEL = 36;
const CHARACTER_WIDTH = 6.9;
const BOLD_CHARACTER_WIDTH = 8.2;

export interface Frame {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface Route {
  path: string;
  arrow: string;
  label: [number, number] | null;
}

export interface Positions {
  whole: Frame;
  /** By a box's id, or `cluster` and a group's index. */
  frames: Map<string, Frame>;
  /** In the order of the links. */
  routes: Route[];
}

export function shorten(label: string): string {
  if (label.length <= LONGEST_LABEL) return label;
  return `${label.slice(0, LONGEST_LABEL / 2)}…${label.slice(1 - LONGEST_LABEL / 2)}`;
}

function declare(box: Box): string {
  const character = box.group === null ? CHARACTER_WIDTH : BOLD_CHARACTER_WIDTH;
  const text = shorten(box.label).length * character;
  const [width, height] = box.leaf
    ? [Math.max(text + 24, 110), 32]
    : [Math.max(text + 44, 196), 36];
  return `${box.id} [width=${width / POINTS_PER_INCH} height=${height / POINTS_PER_INCH}]`;
}

export function ancestors(groups: GraphGroup[], group: number | null): number[] {
  const chain = [];
  for (let index = group; index !== null; index = groups[index].parent) chain.push(index);
  return chain;
}

export function toDot({ boxes, links, openGroups }: Sight, groups: GraphGroup[]): string {
  const boxesIn = groupBy(boxes, (box) => box.parent);
  const groupsIn = groupBy(openGroups, (index) => groups[index].parent);
  const body = (parent: number | null): string[] => [
    ...(boxesIn.get(parent) ?? []).map(declare),
    ...(groupsIn.get(parent) ?? []).flatMap((index) => [
      `subgraph cluster${index} { label="${"x".repeat(shorten(groups[index].label).length + 3)}"`,
      ...body(index),
      "}",
    ]),
  ];
  const edges = links.map((link, index) => {
    const { from, to } = link;
    const room = linkLabel(link) && ` label="${"x".repeat(linkLabel(link).length + 2)}"`;
    return `${from.id} -> ${to.id} [id=${index} weight=${from.leaf ? 1 : 4}${room}]`;
  });
  // Unseen edges from a module's input to its leaves put each module below the last, not beside it.
  const entries = links.filter(({ from, to }) => !from.leaf && from.parent !== to.parent);
  const stacking = [...groupBy(entries, ({ to }) => to.parent)].flatMap(([parent, [{ from }]]) =>
    boxesIn
      .get(parent)!
      .filter(
        (box) => box.leaf && parent !== null && !ancestors(groups, from.parent).includes(parent),
      )
      .map((leaf) => `${from.id} -> ${leaf.id} [style=invis weight=0]`),
  );
  return [
    "digraph { newrank=true ranksep=0.22 nodesep=0.2 fontsize=12 nslimit=4 mclimit=0.5",
    'node [shape=box fixedsize=true label=""] edge [dir=back arrowsize=0.5 fontsize=11]',
    ...body(null),
    ...edges,
    ...stacking,
    "}",
  ].join("\n");
}

interface Output {
  bb: string;
  objects: { name: string; bb?: string; pos?: string; width?: string; height?: string }[];
  edges?: { id?: string; pos?: string; lp?: string }[];
}

/** Read Graphviz's answer, whose y axis points up. */
export function readPositions(json: string): Positions {
  const output: Output = JSON.parse(json);
  const numbers = (text: string) => text.split(",").map(Number);
  const [, , width, height] = numbers(output.bb);
  const point = (text: string): [number, number] => {
    const [x, y] = numbers(text.replace(/^s,/, ""));
    return [x, height - y];
  };

  const frames = new Map<string, Frame>();
  for (const object of output.objects) {
    if (object.pos) {
      const [x, y] = point(object.pos);
      const [w, h] = [object.width, object.height].map((size) => Number(size) * POINTS_PER_INCH);
      frames.set(object.name, { x: x - w / 2, y: y - h / 2, width: w, height: h });
    } else if (object.bb) {
      const [left, bottom, right, top] = numbers(object.bb);
      frames.set(object.name, {
        x: left,
        y: height - top,
        width: right - left,
        height: top - bottom,
      });
    }
  }

  const routes: Route[] = [];
  for (const { id, pos, lp } of output.edges ?? []) {
    if (!id || !pos) continue;
    const [tip, start, ...curve] = pos.split(" ").map(point);
    const [dx, dy] = [(tip[1] - start[1]) / 2, (start[0] - tip[0]) / 2];
    routes[Number(id)] = {
      path: `M${start}C${curve.join(" ")}`,
      arrow: `M${tip}L${start[0] + dx},${start[1] + dy} ${start[0] - dx},${start[1] - dy}Z`,
      label: lp ? point(lp) : null,
    };
  }
  return { whole: { x: 0, y: 0, width, height }, frames, routes };
}
