// The view of one build.

import { Table, byId, count, duration, element, showFigures } from "./elements.js";
import { Timeline } from "./timeline.js";

const table = new Table(byId("models"), [
  ["Model", (model) => model.name, "long"],
  ["Target", (model) => model.target],
  ["Result", (model) => element("span", { className: model.status === "ok" ? "good" : "bad" }, model.status)],
  ["Kernels", (model) => count(model.kernels), "number"],
  ["Compiled", (model) => count(model.compiled), "number"],
  ["Error", (model) => model.error, "long"],
], "No finished model to show.");

export class BuildView {
  section = "build";
  models = new Map();
  place = { epoch: 0, cursor: 0 };

  constructor(id) {
    this.id = id;
    this.timeline = new Timeline(byId("timeline"), (job) => this.describe(job));
    table.page = 0;
    byId("filter").value = "";
    byId("filter").oninput = () => {
      table.page = 0;
      this.showModels();
    };
  }

  // Fetches and shows new results. Returns whether more are ready to be fetched right away.
  async refresh(get) {
    const { build, models, jobs, epoch, cursor, more } =
      await get(`builds/${encodeURIComponent(this.id)}?${new URLSearchParams(this.place)}`);
    const first = this.place.epoch === 0;
    this.place = { epoch, cursor };
    for (const model of models) this.models.set(model.index, model);
    byId("build-title").textContent = `Build ${build.id}, of the team ${build.team}${build.by && `, by ${build.by}`}`;
    showFigures(byId("build-figures"), {
      "State": build.obstacle ? "waiting" : build.state,
      "Models done": `${count(build.succeeded + build.failed)} of ${count(build.models)}`,
      "Failed": count(build.failed),
      "Time": duration(build.seconds),
      "Time left": duration(build.seconds_left),
    });
    const note = build.obstacle || build.warning || build.waiting;
    Object.assign(byId("build-note"), { textContent: note, hidden: !note });
    if (first || models.length > 0) {
      this.timeline.add(jobs);
      this.showModels();
      this.describe(undefined);
    }
    return more;
  }

  // Shows the models that match the filter, with the failed ones first.
  showModels() {
    const wanted = byId("filter").value.trim().toLowerCase();
    table.show([...this.models.values()]
      .filter((model) => `${model.name} ${model.target} ${model.error}`.toLowerCase().includes(wanted))
      .sort((a, b) => (a.status === "ok") - (b.status === "ok") || a.index - b.index));
  }

  describe(job) {
    byId("job").textContent = job
      ? `${job.kind} for ${this.models.get(job.model).name}, ${duration(job.seconds)} on ${job.worker}. ${job.error}`
      : this.timeline.summary();
  }
}
