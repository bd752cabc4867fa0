import type { Frame } from "./layout";

const MARGIN = 12;
const PROPERTIES = [
  "fill",
  "fill-opacity",
  "paint-order",
  "stroke",
  "stroke-width",
  "stroke-dasharray",
  "font-family",
  "font-size",
  "font-weight",
  "text-decoration",
];

/** Download the drawing as a file that looks the same without the page's style sheet. */
export function exportSvg(drawing: SVGGElement, { width, height }: Frame): void {
  const copy = drawing.cloneNode(true) as SVGGElement;
  copy.removeAttribute("transform");
  const originals = drawing.querySelectorAll("*");
  copy.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(originals[index]);
    const rules = PROPERTIES.map((name) => `${name}:${style.getPropertyValue(name)}`);
    element.setAttribute("style", rules.join(";"));
  });
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const [fullWidth, fullHeight] = [width + 2 * MARGIN, height + 2 * MARGIN];
  svg.setAttribute("viewBox", `${-MARGIN} ${-MARGIN} ${fullWidth} ${fullHeight}`);
  svg.setAttribute("width", String(fullWidth));
  svg.style.background = getComputedStyle(drawing.ownerSVGElement!).backgroundColor;
  svg.append(copy);

  const file = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = "backward-graph.svg";
  link.click();
  URL.revokeObjectURL(link.href);
}
