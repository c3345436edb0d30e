// Draws the speedup of a tuning run over time, as a step chart.

import { duration } from "./elements.js";

const WIDTH = 360;
const HEIGHT = 90;
const LEFT = 44;
const BOTTOM = 16;
const TOP = 8;

export const gain = (speedup) => `${speedup < 1 ? "" : "+"}${(100 * (speedup - 1)).toFixed(1)}%`;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function plot(run) {
  const speedups = run.points.map((point) => point.speedup);
  const [least, most] = [Math.min(1, ...speedups), Math.max(1.01, ...speedups)];
  const x = (seconds) => LEFT + (WIDTH - LEFT) * seconds / Math.max(run.budget, run.seconds);
  const y = (speedup) => TOP + (HEIGHT - BOTTOM - TOP) * (most - speedup) / (most - least);
  const steps = run.points.map((point) => `H${x(point.seconds).toFixed(1)}V${y(point.speedup).toFixed(1)}`);
  const label = (left, top, anchor, text) => shape("text", { x: left, y: top, "text-anchor": anchor }, text);
  return shape("svg", { class: "plot", width: WIDTH, height: HEIGHT, role: "img", "aria-label": "The gain over time" },
    shape("path", { class: "axes", d: `M${LEFT},0V${y(least)}H${WIDTH}` }),
    shape("path", { class: "line", d: `M${LEFT},${y(1)}${steps.join("")}` }),
    label(LEFT - 4, y(most) + 4, "end", gain(most)),
    label(LEFT - 4, y(least), "end", gain(least)),
    label(WIDTH, HEIGHT - 2, "end", duration(Math.max(run.budget, run.seconds))));
}
