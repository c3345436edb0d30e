// Draws the jobs of a build on a canvas, with a lane for each worker.

import { count, duration } from "./elements.js";

const LABELS = 170;
const AXIS = 22;
const TICK_SPACING = 200;
const TALLEST = 480;

export class Timeline {
  lanes = new Map();
  start = Infinity;
  end = 0;

  constructor(canvas, onPoint) {
    this.canvas = canvas;
    canvas.onmousemove = (event) => onPoint(this.jobAt(event.offsetX, event.offsetY));
    canvas.onmouseleave = () => onPoint(undefined);
    // The observer also fires when the canvas is first shown.
    canvas.observer?.disconnect();
    canvas.observer = new ResizeObserver(() => requestAnimationFrame(() => this.draw()));
    canvas.observer.observe(canvas);
  }

  // A job that several models shared may be reported more than once.
  add(jobs) {
    for (const job of jobs) {
      if (!this.lanes.has(job.worker)) this.lanes.set(job.worker, new Map());
      this.lanes.get(job.worker).set(job.start, job);
      this.start = Math.min(this.start, job.start);
      this.end = Math.max(this.end, job.start + job.seconds);
    }
    this.workers = [...this.lanes.keys()].sort();
    this.pitch = Math.max(2, Math.min(24, Math.floor(TALLEST / this.workers.length)));
    this.draw();
  }

  summary() {
    const jobs = [...this.lanes.values()].reduce((total, lane) => total + lane.size, 0);
    return jobs ? `Jobs: ${count(jobs)}. Point at one for its details.` : "No finished model has needed a worker.";
  }

  x(seconds) {
    return LABELS + (this.canvas.clientWidth - LABELS) * (seconds - this.start) / (this.end - this.start || 1);
  }

  jobAt(x, y) {
    const lane = this.lanes.get(this.workers?.[Math.floor(y / this.pitch)]) ?? new Map();
    return [...lane.values()].find((job) => this.x(job.start) <= x + 1 && x - 1 <= this.x(job.start + job.seconds));
  }

  draw() {
    const { canvas, workers = [], pitch } = this;
    const bottom = workers.length * pitch;
    const height = workers.length ? bottom + AXIS : 0;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    if (height === 0) return;
    const style = getComputedStyle(canvas);
    const colours = Object.fromEntries(
      ["plan", "compile", "link", "failed"].map((kind) => [kind, style.getPropertyValue(`--${kind}`)]));
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    workers.forEach((worker, lane) => {
      pen.fillStyle = style.color;
      if (pitch >= 12) pen.fillText(worker, 0, (lane + 0.5) * pitch, LABELS - 10);
      for (const job of this.lanes.get(worker).values()) {
        pen.fillStyle = colours[job.error ? "failed" : job.kind];
        const width = this.x(job.start + job.seconds) - this.x(job.start);
        pen.fillRect(this.x(job.start), lane * pitch, Math.max(0.5, width > 3 ? width - 1 : width), pitch * 0.85);
      }
    });
    pen.fillStyle = style.color;
    const ticks = Math.max(1, Math.floor((this.x(this.end) - LABELS) / TICK_SPACING));
    for (let tick = 0; tick <= ticks; ++tick) {
      const seconds = (this.end - this.start) * tick / ticks;
      pen.textAlign = { 0: "left", [ticks]: "right" }[tick] ?? "center";
      pen.fillText(duration(seconds), this.x(this.start + seconds), bottom + AXIS / 2);
    }
  }
}
