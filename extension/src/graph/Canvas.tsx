import { select } from "d3-selection";
import { zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { useSize } from "../parts/hooks";
import { exportSvg } from "./exportSvg";
import type { Frame } from "./layout";

const MARGIN = 12;
// The least that a large drawing is scaled to: when first seen, and once a part has been opened.
const GLANCING_SCALE = 0.7;
const READING_SCALE = 0.9;
const PAN_KEYS: Record<string, [number, number]> = {
  ArrowLeft: [60, 0],
  ArrowRight: [-60, 0],
  ArrowUp: [0, 60],
  ArrowDown: [0, -60],
};

interface Props {
  whole: Frame;
  /** What to keep in sight when the whole is too large to read. */
  focus?: Frame;
  /** Shares the row under the drawing with the zoom buttons. */
  footer: ComponentChildren;
  children: ComponentChildren;
}

/** A surface that pans and zooms, and frames its content whenever that is laid out anew. */
export function Canvas({ whole, focus, footer, children }: Props) {
  const [holder, size] = useSize<HTMLDivElement>();
  const surface = useRef<SVGSVGElement>(null);
  const drawing = useRef<SVGGElement>(null);
  const [steered, setSteered] = useState(false);
  const behaviour = useMemo(
    () =>
      zoom<SVGSVGElement, unknown>()
        .scaleExtent([0.02, 3])
        // A plain wheel scrolls the notebook.
        .filter((event) =>
          event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button,
        )
        .on("zoom", ({ transform, sourceEvent }) => {
          drawing.current?.setAttribute("transform", transform);
          if (sourceEvent) setSteered(true);
        }),
    [],
  );
  const selection = () => select(surface.current!);

  const frame = (target: Frame, smallestScale: number) => {
    const [width, height] = [size.width - 2 * MARGIN, size.height - 2 * MARGIN];
    const scale = Math.max(smallestScale, Math.min(1, width / whole.width, height / whole.height));
    // Centres the target, without leaving a gap at an edge that the whole could fill.
    const offset = (room: number, extent: number, start: number, length: number) => {
      const slack = room - extent * scale;
      const centred = Math.max(0, room - length * scale) / 2 - start * scale;
      return MARGIN + (slack >= 0 ? slack / 2 : Math.max(slack, Math.min(0, centred)));
    };
    const x = offset(width, whole.width, target.x + target.width / 2, 0);
    const y = offset(height, whole.height, target.y, target.height);
    selection().call(behaviour.transform, zoomIdentity.translate(x, y).scale(scale));
  };
  const scaleBy = (factor: number) => {
    setSteered(true);
    selection().call(behaviour.scaleBy, factor);
  };

  useLayoutEffect(() => {
    selection().call(behaviour).on("dblclick.zoom", null);
  }, []);
  useLayoutEffect(() => setSteered(false), [focus?.x, focus?.y, focus?.height]);
  useLayoutEffect(() => {
    if (size.width && !steered) frame(focus ?? whole, focus ? READING_SCALE : GLANCING_SCALE);
  }, [whole, focus, size, steered]);

  const onKeyDown = (event: KeyboardEvent) => {
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
    if (factor) scaleBy(factor);
    if (!(event.key in PAN_KEYS)) return;
    event.preventDefault();
    setSteered(true);
    const [x, y] = PAN_KEYS[event.key];
    const { k } = zoomTransform(surface.current!);
    selection().call(behaviour.translateBy, x / k, y / k);
  };
  const fit = () => {
    setSteered(true);
    frame(whole, 0);
  };
  return (
    <>
      <div
        ref={holder}
        class="tl-canvas"
        style={{ "--tl-wanted": `${whole.height + 2 * MARGIN}px` }}
      >
        <svg
          ref={surface}
          tabindex={0}
          role="group"
          aria-label="Backward graph"
          onKeyDown={onKeyDown}
        >
          <g ref={drawing}>{children}</g>
        </svg>
      </div>
      <div class="tl-footer">
        {footer}{" "}
        <span class="tl-segments">
          <button
            aria-label="Zoom out"
            title="Zoom out (Ctrl + wheel)"
            onClick={() => scaleBy(0.8)}
          >
            −
          </button>
          <button aria-label="Zoom in" title="Zoom in (Ctrl + wheel)" onClick={() => scaleBy(1.25)}>
            +
          </button>
          <button onClick={fit}>Fit</button>
          <button title="Save as SVG" onClick={() => exportSvg(drawing.current!, whole)}>
            SVG
          </button>
        </span>
      </div>
    </>
  );
}
