import * as Plot from "@observablehq/plot";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useSize } from "./hooks";

interface Props {
  label: string;
  height: number;
  options: Plot.PlotOptions;
  /** Called with the x value under a click, and its distance in pixels from the top. */
  onPick?: (x: number, y: number) => void;
  /** Called with −1 or 1 for the left and right arrow keys. */
  onStep?: (direction: number) => void;
}

/** A plot as wide as its container. */
export function Chart({ label, height, options, onPick, onStep }: Props) {
  const [holder, { width }] = useSize<HTMLDivElement>();
  const scale = useRef<Plot.Scale>();
  useLayoutEffect(() => {
    if (width === 0) return;
    const plot = Plot.plot({ ...options, width, height, className: "tl-plot" });
    scale.current = plot.scale("x");
    holder.current!.replaceChildren(plot);
  }, [options, width, height]);

  // On the press, since a live plot may be replaced before the release that makes a click.
  const pick = (event: PointerEvent) => {
    const { left, top } = holder.current!.getBoundingClientRect();
    if (scale.current) onPick?.(scale.current.invert!(event.clientX - left), event.clientY - top);
  };
  const step = (event: KeyboardEvent) => {
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    onStep?.(event.key === "ArrowLeft" ? -1 : 1);
  };
  return (
    <div
      ref={holder}
      class={onPick ? "tl-chart tl-pickable" : "tl-chart"}
      style={{ height }}
      role="group"
      aria-label={label}
      tabIndex={onStep ? 0 : undefined}
      onPointerDown={pick}
      onKeyDown={step}
    />
  );
}
