// The view of the whole farm.

import { Table, byId, count, duration, element, showFigures, size } from "./elements.js";
import { gain, plot } from "./tuning.js";

const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);
const ofLimit = (usage) => size(usage.bytes) + (usage.limit ? ` of ${size(usage.limit)}` : "");

const builds = new Table(byId("builds"), [
  ["Build", (build) => element("a", { href: `#${encodeURIComponent(build.id)}` }, build.id)],
  ["Team", (build) => build.team],
  ["By", (build) => build.by || "–"],
  ["State", (build) => (build.obstacle ? "waiting" : build.state)],
  ["Progress", (build) => element("span", {}, element("progress", { value: build.progress }),
    `${count(build.succeeded + build.failed)} of ${count(build.models)}`)],
  ["Failed", (build) => element("span", { className: build.failed ? "bad" : "" }, count(build.failed)), "number"],
  ["Time", (build) => duration(build.seconds), "number"],
  ["Time left", (build) => duration(build.seconds_left), "number"],
  ["Started", (build) => new Date(build.created).toLocaleString()],
  ["Waits because", (build) => build.obstacle || build.waiting, "long"],
], "No builds yet.");

const troubles = new Table(byId("troubles"), [
  ["Trouble with the store", (trouble) => element("span", { className: "bad" }, trouble), "long"],
], "");

const hosts = new Table(byId("hosts"), [
  ["Host", (host) => host.host],
  ["Workers", (host) => count(host.workers), "number"],
  ["Failed tries", (host) => count(host.tries_failed), "number"],
  ["State", (host) => (host.quarantine
    ? element("span", { className: "bad" }, `quarantined for ${duration(host.quarantine_seconds_left)}`)
    : "in use")],
  ["Reason", (host) => host.quarantine || host.last_failure, "long"],
], "No try has failed.");

const describe = (version) => `${new Date(version.time).toLocaleString()}, by ${version.by}: ` +
  version.bundles.map((bundle) => `${bundle.digest.slice(0, 12)} for ${bundle.target}`).join(", ");

const tags = new Table(byId("tags"), [
  ["Tag", (tag) => tag.name, "long"],
  ["Team", (tag) => tag.team],
  ["Now", (tag) => describe(tag.versions[0]), "long"],
  ["Before", (tag) => tag.versions.slice(1).map(describe).join("\n") || "–", "long"],
], "Nothing has been published yet.");

const tunings = new Table(byId("tunings"), [
  ["Team", (run) => run.team],
  ["State", (run) => run.state],
  ["Models", (run) => count(run.models), "number"],
  ["Kernels", (run) => count(run.kernels), "number"],
  ["Candidates", (run) => count(run.candidates), "number"],
  ["Speed", (run) => gain(run.speedup), "number"],
  ["Over time", plot],
  ["Last heard", (run) => new Date(run.updated).toLocaleString()],
], "Nothing has been tuned yet.");

const teams = new Table(byId("teams"), [
  ["Team", (team) => team.team],
  ["Kernels needed", (team) => count(team.kernels), "number"],
  ["Compiled", (team) => count(team.compiled), "number"],
  ["Hit rate", (team) => (team.hit_rate === null ? "–" : `${(100 * team.hit_rate).toFixed(1)}%`), "number"],
  ["Time saved", (team) => duration(team.seconds_saved), "number"],
  ["In the store", ofLimit, "number"],
], "No team has used the store yet.");

const workers = new Table(byId("workers"), [
  ["Host", (host) => host.host],
  ["Busy", (host) => `${host.busy} of ${host.workers}`, "number"],
  ["Hardware", (host) => host.hardware],
  ["Compiler", (host) => element("span", { title: host.compiler }, host.compiler.slice(0, 12))],
  ["Runs checks for", (host) => host.runs || "–"],
  ["Measures", (host) => host.measures || "–"],
  ["Compiles for", (host) => host.targets, "long"],
], "No workers are connected.");

export class Overview {
  section = "overview";

  // Fetches and shows the farm's state. Returns whether more is ready to be fetched right away.
  async refresh(get) {
    const farm = await get("overview");
    showFigures(byId("totals"), {
      "Builds running": count(farm.builds.filter((build) => build.state === "running").length),
      "Workers busy": `${sum(farm.workers, "busy")} of ${sum(farm.workers, "workers")}`,
      "Store": ofLimit(farm.store),
      "On disk": size(farm.store.disk_bytes),
      "Free disk": size(farm.store.free_bytes),
      "Entries": count(farm.store.entries),
      "Last backup": farm.store.backed_up ? `${duration(farm.store.seconds_since_backup)} ago` : "none",
    });
    byId("troubles").hidden = farm.troubles.length === 0;
    troubles.show(farm.troubles);
    hosts.show(farm.failing_hosts);
    tags.show(farm.tags);
    builds.show(farm.builds.reverse());
    tunings.show(farm.tunings);
    teams.show(farm.teams);
    workers.show(farm.workers);
    return false;
  }
}
